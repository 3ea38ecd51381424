//go:build slow

package slow

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestLivenessProbeThatKillsALoadingHostIsReported(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Containers[0].LivenessProbe = operator.NewPingProbe(1, 1, 2)
	}))
	host := f.Host(0, 0)
	f.BlockStartup(host)
	f.AllowLeftOutOfService(host)
	result := f.NewRestartCommand().ExpectExitCode(4)
	assert.Matches(t, result.Stderr, host+" failed: its liveness probe keeps killing it .* startupProbe")
	f.AssertRestarted(host)
}
