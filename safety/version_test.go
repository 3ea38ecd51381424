package safety_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var digest = "@sha256:" + strings.Repeat("ab", 32)

func TestTagAndReleaseAreParsedFromImageReferences(t *testing.T) {
	for _, c := range []struct{ image, tag, release string }{
		{"clickhouse/clickhouse-server:25.3", "25.3", "25.3"},
		{"clickhouse/clickhouse-server:24.8.14.39-alpine", "24.8.14.39-alpine", "24.8.14.39"},
		{"mirror/clickhouse:v24.8.14.39-lts", "v24.8.14.39-lts", "24.8.14.39"},
		{"altinity/clickhouse-server:25.3.6.10034.altinitystable", "25.3.6.10034.altinitystable", "25.3.6.10034"},
		{"registry.example:5000/clickhouse:25.3", "25.3", "25.3"},
		{"registry.example:5000/clickhouse", "latest", ""},
		{"clickhouse:25.3" + digest, "25.3", "25.3"},
		{"clickhouse" + digest, "", ""},
		{"clickhouse:head", "head", ""},
		{"clickhouse:20250102", "20250102", ""},
		{"clickhouse:99999999999999999999.1", "99999999999999999999.1", ""},
		{"", "", ""},
	} {
		assert.Equal(t, "tag of "+c.image, GetImageTag(c.image), c.tag)
		assert.Equal(t, "release of "+c.image, ParseVersion(c.tag).String(), c.release)
	}
}

func TestImagesAreComparedAfterNormalization(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"clickhouse/clickhouse-server:24.8", "docker.io/clickhouse/clickhouse-server:24.8", true},
		{"clickhouse", "docker.io/library/clickhouse:latest", true},
		{"clickhouse:25.3" + digest, "clickhouse" + digest, true},
		{"Not An Image", "Not An Image", true},
		{"clickhouse:25.3", "clickhouse:25.3.6", false},
		{"clickhouse:25.3", "clickhouse:25.3" + digest, false},
		{"clickhouse:25.3", "registry.example/clickhouse:25.3", false},
		{"Not An Image", "Nor This", false},
	} {
		if IsSameImage(c.a, c.b) != c.same || IsSameImage(c.b, c.a) != c.same {
			t.Errorf("IsSameImage(%q, %q): expected %t in both argument orders", c.a, c.b, c.same)
		}
	}
}

func TestContainersAreComparedSemantically(t *testing.T) {
	newSizedContainers := func(cpu, memory string) []Container {
		c := NewContainers("25.3")
		c[0].Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
		if memory != "" {
			c[0].Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}
		}
		return c
	}
	always, sidecar := NewContainers("25.3"), append(NewContainers("25.3"), Container{Name: "log", Image: "busybox"})
	always[0].PullPolicy = corev1.PullAlways
	for name, c := range map[string]struct {
		current, desired []Container
		expected         []string
	}{
		"other units":            {newSizedContainers("500m", "1Gi"), newSizedContainers("0.5", "1024Mi"), nil},
		"the operator's sidecar": {sidecar, NewContainers("25.3"), nil},
		"a new sidecar":          {NewContainers("25.3"), sidecar, []string{"log: new container"}},
		"a new image": {
			NewContainers("25.3"), NewContainers("25.4"),
			[]string{"clickhouse: image " + ImageRepository + ":" + "25.3 -> " + ImageRepository + ":" + "25.4"},
		},
		"a pull policy": {NewContainers("25.3"), always, []string{"clickhouse: imagePullPolicy  -> Always"}},
		"G is not Gi": {
			newSizedContainers("1", "1G"), newSizedContainers("1", "1Gi"), []string{"clickhouse: limits.memory 1G -> 1Gi"},
		},
		"a limit removed": {
			newSizedContainers("1", "1Gi"), newSizedContainers("2", ""),
			[]string{"clickhouse: requests.cpu 1 -> 2", "clickhouse: limits.memory 1Gi -> none"},
		},
	} {
		var actual []string
		for _, difference := range DiffContainers(c.current, c.desired) {
			actual = append(actual, difference.String())
		}
		assert.Equal(t, name, actual, c.expected)
		assert.Equal(t, name+": ContainersSatisfy", ContainersSatisfy(c.current, c.desired), c.expected == nil)
	}
}

func TestDifferenceKindDistinguishesImageFromResources(t *testing.T) {
	desired := append(NewContainers("25.4"), Container{Name: "log", Image: "busybox"})
	desired[0].PullPolicy = corev1.PullAlways
	desired[0].Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	assert.Equal(t, "differences", DiffContainers(NewContainers("25.3"), desired), []Difference{
		{ImageDifference, "clickhouse", "image", ImageRepository + ":25.3", ImageRepository + ":25.4"},
		{ImageDifference, "clickhouse", "imagePullPolicy", "", "Always"},
		{ResourcesDifference, "clickhouse", "limits.cpu", "none", "1"},
		{ResourcesDifference, "log", "", "", ""},
	})
}

func TestHostRunsItsOldImageUntilItsPodIsReplaced(t *testing.T) {
	h := NewCHI(1).With("a", StageImageTag("25.4")).Host("a")
	desired := NewContainers("25.4")
	assert.Equal(t, "old pod: IsInState", h.IsInState(&DesiredState{Containers: desired}), false)
	assert.Equal(t, "old pod: Version", h.Version(), InitialTag)

	h.Pod.Revision = h.StatefulSet.Revision
	assert.Equal(t, "new pod: IsInState", h.IsInState(&DesiredState{Containers: desired}), true)
	assert.Equal(t, "new pod: Version", h.Version(), "25.4")

	h.Pod.Revision, h.StatefulSet.Revision = "", ""
	assert.Equal(t, "generation not observed: IsInState", h.IsInState(&DesiredState{Containers: desired}), false)
}
