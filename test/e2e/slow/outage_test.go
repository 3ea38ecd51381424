//go:build slow

package slow

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestOutageOfTwoMinutesIsAPauseWithItsCause(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	f.Timeout = 5 * time.Minute
	// The outage is longer than --blocked-timeout and the Lease's duration, and must count toward neither.
	run, unblockStartup := f.StartRestartWithBlockedCanary("--blocked-timeout=30s")
	f.Proxy.StartTimedOutage(2 * time.Minute)
	unblockStartup()
	assert.Matches(t, run.ExpectExitCode(0).Stdout, "paused: the API server does not respond: .*connection refused")
	f.AssertAllRestartedAndInService()
}

// This test is not parallel, because 387 hosts use all the CPU of a small machine.
func TestAPIOutageAtHost385Of387DoesNotAbortTheRollout(t *testing.T) {
	f := fixture.New(t, operator.NewCHI("events", 129, 3), testenv.WithDedicatedCluster())
	f.Timeout = 10 * time.Minute
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.CreateDuration, b.StartDuration, b.StopDuration = 0, 0, 0 })
	f.InjectOutageAtDelete(385, 3*time.Second)
	f.NewRestartCommand("--max-unavailable=32").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	assert.Equal(t, "requests were lost", f.Proxy.Counts().Faults > 0, true)
}

func TestOneRequestInFiveMayFail(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 4, 2))
	f.Proxy.AddRequestHook(proxy.FailRandomly(20, 1,
		proxy.TooManyRequests, proxy.InternalError, proxy.Unavailable, proxy.Unauthorized, proxy.Reset, proxy.DropResponse))
	f.NewRestartCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	assert.Equal(t, "more than 10 requests failed", f.Proxy.Counts().Faults > 10, true)
}

func TestKillAfterAnyWriteIsResumedWithoutAnExtraRestart(t *testing.T) {
	t.Parallel()
	matchRecordWrite := func(text string) func(proxy.Request) bool {
		return func(r proxy.Request) bool {
			return r.IsWrite() && r.Resource == "configmaps" && strings.Contains(string(r.Body), text)
		}
	}
	isPodPatch, isPodDelete := proxy.MatchRequest("patch", "pods"), proxy.MatchRequest("delete", "pods")
	for name, isLastWrite := range map[string]func(proxy.Request) bool{
		"the plan is recorded":        proxy.MatchNth(1, matchRecordWrite("")),
		"the old pod is excluded":     proxy.MatchNth(1, isPodPatch),
		"the stop is recorded":        proxy.MatchNth(1, matchRecordWrite("/binaryData/hosts")),
		"the pod is deleted":          proxy.MatchNth(1, isPodDelete),
		"the new pod is excluded":     proxy.MatchNth(2, isPodPatch),
		"the new pod is included":     proxy.MatchNth(3, isPodPatch),
		"the canary is recorded":      proxy.MatchNth(1, matchRecordWrite("canary")),
		"the last old pod is deleted": proxy.MatchNth(2, isPodDelete),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			f.KillAfterWrite(f.NewRestartCommand(), isLastWrite)
			f.NewRolloutCommand("resume").ExpectExitCode(0)
			f.AssertAllRestartedAndInService()
		})
	}
}
