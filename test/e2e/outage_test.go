package e2e

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestRestartSurvivesAnOutageOfThreeSeconds(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	f.InjectOutageAtDelete(2, 3*time.Second)
	f.NewRestartCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	assert.Equal(t, "requests were lost", f.Proxy.Counts().Faults > 0, true)
}

func TestWritesWithLostResponsesAreNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	var sent sync.Map
	f.Proxy.AddRequestHook(proxy.FailMatching(func(r proxy.Request) bool {
		// Each Lease renewal has a new body, so a key with the body would drop the response to every renewal.
		key := r.String() + r.Name + string(r.Body)
		if r.Resource == "leases" {
			key = r.String()
		}
		_, repeated := sent.LoadOrStore(key, true)
		return r.IsWrite() && !repeated
	}, proxy.DropResponse))
	f.NewRestartCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	history := f.NewRolloutCommand("history", "-o=jsonpath={.rollouts[*].state}").ExpectExitCode(0)
	assert.Equal(t, "rollout states", history.Stdout, "Done")
	events := f.NewKubectlCommand("get", "events").ExpectExitCode(0)
	assert.Equal(t, "HostStopped Events", strings.Count(events.Stdout, "HostStopped"), 2)
}

func TestFailureToRecordIsNeverASuccess(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	clearFault := f.Proxy.AddRequestHook(proxy.FailMatching(func(r proxy.Request) bool {
		return r.Resource == "configmaps" && strings.Contains(string(r.Body), `\"state\":\"Done\"`)
	}, proxy.Forbidden))
	assert.Matches(t, f.NewRestartCommand().ExpectExitCode(1).Stderr, "recording progress")
	clearFault()
	f.NewRolloutCommand("resume").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
