package safety_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestQuantitiesAreComparedAsTheAPIServerStoresThem(t *testing.T) {
	newContainers := func(cpu string) []Container {
		return []Container{{Name: "a", Image: "a:1", Requests: corev1.ResourceList{"cpu": resource.MustParse(cpu)}}}
	}
	for desired, expected := range map[string]bool{"0.0005": true, "0.0015": false} {
		assert.Equal(t, "1m satisfies "+desired, ContainersSatisfy(newContainers("1m"), newContainers(desired)), expected)
	}
}
