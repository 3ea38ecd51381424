//go:build slow

package slow

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestKeeperMembersWithInconsistentStateBlockTheRollout(t *testing.T) {
	t.Parallel()
	for expected, fault := range map[string]keeper.Behavior{
		"each claim to lead": {ClaimsLeader: true},
		"its zxid regressed": {LogLag: 50_000},
	} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHK("keeper", 5))
			f.ElectLeader(4)
			run, unblockStartup := f.StartRestartWithBlockedCanary("--blocked-timeout=6s")
			f.AllowLeftOutOfService(f.Member(0))
			f.EditCurrentPodBehavior(f.Member(3), func(b *testenv.HostBehavior) { b.Keeper = fault })
			unblockStartup()
			assert.Matches(t, run.ExpectExitCode(4).Stderr, expected)
			f.AssertRestarted(f.Member(0))
		})
	}
}

func TestKeeperLearnersDoNotVote(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 4))
	f.ElectLeader(0)
	peers := f.Ensemble(f.Installation).Membership()
	peers[3].Learner = true
	f.Ensemble(f.Installation).SetMembership(peers...)
	assert.Matches(t, f.GetStatusOutput(), `Full +4/4 +1 `, f.Member(3)+" learner$")
	clearFault := f.FailImagePull(f.Member(2))
	result := f.NewRestartCommand("--host="+f.Member(1), "--blocked-timeout=1s").ExpectExitCode(4)
	assert.Matches(t, result.Stderr, "quorum: only 1 of 3")
	f.AssertRestarted()
	clearFault()
	f.NewRolloutCommand("abort").ExpectExitCode(0)
	f.WaitReady(f.Member(2))
	f.NewRestartCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
