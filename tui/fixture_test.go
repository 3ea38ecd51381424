package tui

import (
	"fmt"
	"slices"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
)

var now = time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)

// fixture is a CHI, its Keeper and its rollout. It holds observations only: package safety computes the states.
type fixture struct {
	chi, chk *safety.Installation
	rollout  *record.Rollout
	stale    string
}

func newFixture(shardCount, replicaCount int) *fixture {
	keeper := newBuilder(safety.CHK, "keeper", 1, 3).WithAll(safetytest.SetRole(safety.Follower)).
		With("chk-keeper-main-0-1", safetytest.SetRole(safety.Leader))
	events := newBuilder(safety.CHI, "events", shardCount, replicaCount)
	events.Installation.Keepers = []*safety.Installation{keeper.Installation}
	return &fixture{chi: events.Installation, chk: keeper.Installation}
}

func newBuilder(kind safety.Kind, name string, shardCount, replicaCount int) *safetytest.Builder {
	builder := safetytest.New(safetytest.Options{
		Ref: safety.Ref{Kind: kind, Namespace: "analytics", Name: name}, Now: now,
		ShardSizes: slices.Repeat([]int{replicaCount}, shardCount),
		HostName:   func(shard, replica int) string { return fmt.Sprintf("%s-%s-main-%d-%d", kind, name, shard, replica) },
	})
	for i, s := range builder.Installation.Shards {
		for j, h := range s.Hosts {
			h.Pod.Node, h.ProbeResult.Time = fmt.Sprintf("zone-%c-%d", 'a'+j, i%2), now.Add(-4*time.Second)
			setVersion(h, safetytest.InitialTag)
		}
	}
	return builder
}

func (f *fixture) getHost(shard, replica int) *safety.Host { return f.chi.Shards[shard].Hosts[replica] }

func setVersion(h *safety.Host, version string) {
	safetytest.SetImageTag(version)(h, now)
	h.ProbeResult.Version = version
}

func setNotReady(h *safety.Host) { safetytest.MarkNotReady(h, now.Add(-7*time.Minute)) }

func setCrashing(h *safety.Host) {
	setNotReady(h)
	h.ProbeResult = nil
	h.Pod.ServerContainer = safety.ContainerStatus{
		RestartCount: 4, BackOff: true, LastExit: &safety.ContainerExit{Code: 137, Reason: "OOMKilled"},
	}
}

func (f *fixture) buildFrame() frame {
	result := frame{
		Now: now, Stale: f.stale, Installations: []*safety.Installation{f.chi, f.chk},
		rollouts: map[safety.Ref]rolloutProgress{f.chi.Ref: {Rollout: f.rollout}},
	}
	for _, installation := range result.Installations {
		installation.Stale = f.stale
		for _, s := range installation.Shards {
			safety.DefaultPolicy().EvaluateHealth(installation, s, now)
		}
	}
	return result
}

func newOptions() Options {
	return Options{
		Context: "prod-eu", Observe: observe.Options{Namespace: "analytics", Policy: safety.DefaultPolicy()},
		CompleteFix: func(fix string) string { return fix },
	}
}

// newTestModel returns a model on the list of installations. The commands that it returns are never run.
func newTestModel(t testing.TB, opts Options, f frame, width, height int) *model {
	m := newModel(t.Context(), opts, f)
	m.Update(tea.WindowSizeMsg{Width: width, Height: height})
	return m
}

// pressKeys sends each character of keys as a key press. "\n" is Enter, and "~" is Escape.
func pressKeys(m *model, keys string) {
	for _, r := range keys {
		msg := tea.KeyPressMsg{Code: r, Text: string(r)}
		switch r {
		case '\n':
			msg = tea.KeyPressMsg{Code: tea.KeyEnter}
		case '~':
			msg = tea.KeyPressMsg{Code: tea.KeyEscape}
		}
		m.View()
		m.Update(msg)
	}
}

func getScreenText(m *model) string { return ansi.Strip(m.View().Content) }

func newZoneOutageFixture() *fixture {
	f := newFixture(129, 3)
	for i := range f.chi.Shards {
		h := f.getHost(i, 2)
		setNotReady(h)
		safetytest.FailProbe(safety.TransportError, "its node is not ready")(h, now)
		h.Node.Unreachable, h.ProbeResult.Time = true, now
	}
	setCrashing(f.getHost(57, 0))
	setCrashing(f.getHost(57, 1))
	return f
}

func newLostQuorumFixture() *fixture {
	f := newFixture(4, 2)
	members := f.chk.Shards[0].Hosts
	members[0].ProbeResult.Role = ""
	setCrashing(members[1])
	setCrashing(members[2])
	for _, h := range f.chi.Hosts() {
		h.ProbeResult.ReplicaStatuses = []safety.ReplicaStatus{
			{Table: "web.clicks", ReadOnly: true, SessionExpired: true},
			{Table: "web.views", ReadOnly: true, Lag: 95 * time.Second},
		}
	}
	return f
}

// newUpgradeFixture returns a running upgrade with the first replica of a third of the shards done,
// and three hosts in flight.
func newUpgradeFixture(shards, replicas int) *fixture {
	f := newFixture(shards, replicas)
	f.chi.Operator.Suspended, f.chi.Operator.SuspendedByPlugin = true, true
	r := &record.Rollout{
		Number: 7, Kind: record.Upgrade, State: record.Running, Actors: []string{"ada on laptop"},
		Started: now.Add(-9 * time.Minute), MaxUnavailable: 16, Soaked: true,
	}
	done := shards / 3
	for i, s := range f.chi.Shards {
		for j, h := range s.Hosts {
			entry := record.Host{Name: h.Name}
			switch {
			case j == 0 && i < done:
				setVersion(h, "25.8.4.13")
				entry.Phase, entry.Started, entry.Ended = record.Verified, now.Add(-2*time.Minute), now.Add(-time.Minute)
			case j == 0 && i < done+3:
				entry.Phase, entry.Started = record.Stopping, now.Add(-40*time.Second)
			}
			r.Hosts = append(r.Hosts, entry)
		}
	}
	loading, stopping, draining := f.getHost(done, 0), f.getHost(done+1, 0), f.getHost(done+2, 0)
	setVersion(loading, "25.8.4.13")
	loading.ProbeResult.PendingLoadJobs, loading.Pod.ServerContainer.StartedAt = 212, now.Add(-31*time.Second)
	stopping.Pod.DeletionTimestamp = now.Add(110 * time.Second)
	draining.Pod.InServices, draining.Pod.ExcludedByPlugin = false, true
	r.Waits = []record.Wait{
		{Host: draining.Name, Reason: "2 queries are still running", Since: now.Add(-3 * time.Second)},
		{Host: loading.Name, Reason: "loading tables, 212 jobs left", Since: now.Add(-31 * time.Second)},
		{Host: stopping.Name, Reason: "shutting down", Since: now.Add(-10 * time.Second)},
	}
	f.rollout = r
	return f
}
