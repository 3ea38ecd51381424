package rollout

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newTestScheduler plans a restart of every host, with the canary done and no limit on unavailable hosts.
func newTestScheduler(t *testing.T, b *safetytest.Builder) *scheduler {
	t.Helper()
	rollout, err := newRollout(
		b.Evaluate().Installation,
		PlanOptions{Kind: record.Restart, Settings: record.DefaultSettings()},
	)
	assert.NoError(t, err)
	rollout.Soaked, rollout.MaxUnavailable = true, len(rollout.Hosts)
	return new(newScheduler(newProgress(rollout), true))
}

// selectHostNames concatenates the one-letter names of the selected hosts.
func selectHostNames(s *scheduler, b *safetytest.Builder) (names string) {
	for _, entry := range s.selectHosts(b.Advance(time.Second).Evaluate().Installation, b.InFlight, len(b.InFlight)) {
		names += entry.Name
	}
	return names
}

func TestSchedulerSelectsAtMostOneHostOfEachGroup(t *testing.T) {
	for name, c := range map[string]struct {
		builder  *safetytest.Builder
		expected string
	}{
		"shards":                          {safetytest.NewCHI(2, 3, 2), "acf"},
		"a shard with a host in flight":   {safetytest.NewCHI(2, 3).WithInFlight("d"), "a"},
		"a host that is down goes first":  {safetytest.NewCHI(2, 2).With("d", safetytest.EnterCrashLoop), "da"},
		"the leader goes last":            {safetytest.NewCHK(5), "b"},
		"an ensemble across three shards": {safetytest.NewCHI(2, 2, 2).WithEnsemble("ace"), "cbf"},
		"a disruption budget":             {safetytest.NewCHI(2, 2, 2).WithBudget("abcdef", 2, 2), "ac"},
	} {
		assert.Equal(t, name, selectHostNames(newTestScheduler(t, c.builder), c.builder), c.expected)
	}
}

func TestLimitGrowsByOneWithEachVerifiedHostAfterTheCanary(t *testing.T) {
	s := newTestScheduler(t, safetytest.NewCHI(2, 2, 2))
	s.isRepair, s.progress.Soaked, s.progress.MaxUnavailable = false, false, 3
	limits := []int{s.getMaxUnavailable()}
	s.progress.Canary = "a"
	limits = append(limits, s.getMaxUnavailable())
	s.progress.Soaked = true
	for _, name := range []string{"a", "c", "e"} {
		s.progress.setPhase(s.progress.entries[name], record.Verified)
		limits = append(limits, s.getMaxUnavailable())
	}
	assert.Equal(t, "limits", limits, []int{1, 0, 2, 3, 3})
}

func TestFailedHostBlocksItsShardAfterThePeersBackoffHasExpired(t *testing.T) {
	b := safetytest.NewCHI(2, 2)
	s := newTestScheduler(t, b)
	s.progress.setPhase(s.progress.entries["a"], record.Failed)
	s.deferHost(host.State{Name: "b", Cause: new(safety.NewProbeFailure("timeout"))}, nil, b.Installation.Now)

	assert.Equal(t, "selected", selectHostNames(s, b.Advance(time.Hour)), "c")
	assert.Equal(t, "block", s.blockedHosts[0].cause.String(), "last-replica: a has failed, and cannot be relied on")
}

func TestBackoffDoublesOnlyForAttemptsThatModifiedTheHost(t *testing.T) {
	for wasModified, expected := range map[bool][]int{false: {1, 1, 1, 1, 1, 1, 1}, true: {1, 2, 4, 8, 16, 30, 30}} {
		b := safetytest.NewCHI(2)
		s, now := newTestScheduler(t, b), b.Installation.Now
		var seconds []int
		for range expected {
			s.deferHost(host.State{Name: "a", WasModified: wasModified, Cause: new(safety.NewProbeFailure("timeout"))}, nil, now)
			seconds = append(seconds, int(s.backoffs["a"].until.Sub(now).Seconds()))
		}
		assert.Equal(t, "backoff in seconds", seconds, expected)
	}
}
