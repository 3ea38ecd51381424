//go:build slow

package slow

import (
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestKeeperQuorumRuleBlocksWhenProbesFail(t *testing.T) {
	t.Parallel()
	connectsToMember2 := func(r proxy.Request) bool { return r.Verb == "connect" && strings.HasSuffix(r.Name, "-2-0") }
	for name, c := range map[string]struct {
		fails    func(proxy.Request) bool
		expected string
	}{
		"one member":   {connectsToMember2, "quorum: .*-2 is Unknown"},
		"every member": {proxy.MatchRequest("connect", "pods/portforward"), "is Unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHK("keeper", 3))
			f.ElectLeader(0)
			clearFault := f.Proxy.AddRequestHook(proxy.FailMatching(c.fails, proxy.InternalError))
			run := f.NewRestartCommand("--not-ready-for=0s", "--blocked-timeout=1h").Start()
			run.WaitOutput("blocked by .*" + c.expected)
			f.AssertRestarted()
			clearFault()
			assert.NotContains(t, run.ExpectExitCode(0).Stdout, "There is no quorum")
			f.AssertAllRestartedAndInService()
			assert.Equal(t, "max hosts in flight", f.Oracle.MaxInFlight(), 1)
		})
	}
}

func TestKeeperMemberIsNotStoppedWithoutAnUncachedRead(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	f.ElectLeader(2)
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	clearFault := f.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchRequest("get", "pods"), proxy.InternalError))
	unblockStartup()
	run.WaitOutput(f.Member(1) + ": retrying: .*injected fault")
	// The wait reason must persist across retries, so its age grows.
	reasonPattern := regexp.MustCompile(`injected fault.* \(([4-9]|\d\d)s\)`)
	f.WaitUntil("the wait reason to be 4s old", func() bool {
		return reasonPattern.MatchString(f.NewRolloutCommand("status", "--watch=false").Run().Stdout)
	})
	f.AssertRestarted(f.Member(0))
	clearFault()
	run.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
