package observe

import (
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// proberFixture is a prober without a snapshotBuilder. Health changes only through updateInstallation.
// Its servers respond to Keeper's srvr, and close the connection for any other protocol.
type proberFixture struct {
	*prober
	builder *safetytest.Builder
	target  probeTarget

	recordMu sync.Mutex
	requests []string // each as "POD PROTOCOL"
	results  map[string]*safety.ProbeResult
}

func runProberTest(t *testing.T, builder *safetytest.Builder, test func(*testing.T, *proberFixture)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(builder.Installation.Now))
		f := &proberFixture{builder: builder, results: make(map[string]*safety.ProbeResult)}
		f.prober = newProber(t.Context(), proberConfig{
			access: Access{Password: new("secret")}, keepConnections: true, dial: f.dialServer, now: time.Now,
		})
		f.onResults = func(_ safety.Ref, _ []string, results map[string]*safety.ProbeResult) {
			f.recordMu.Lock()
			defer f.recordMu.Unlock()
			maps.Copy(f.results, results)
		}
		builder.WithAll(func(h *safety.Host, _ time.Time) { h.Pod.Ports.Plain = 9000 })
		f.target = probeTarget{
			ref: builder.Installation.Ref, hostCount: len(builder.Installation.ShardIndexByHost), isEnabled: true,
		}
		f.updateInstallation()
		test(t, f)
		f.stop()
		time.Sleep(time.Minute) // the ZooKeeper client's goroutines end after their own timeouts
	})
}

func (f *proberFixture) copyResults() map[string]*safety.ProbeResult {
	f.recordMu.Lock()
	defer f.recordMu.Unlock()
	return maps.Clone(f.results)
}

func (f *proberFixture) dialServer(_ context.Context, address probe.Address) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		header := make([]byte, 4)
		_, _ = io.ReadFull(server, header)
		protocol := "sql"
		if string(header) == "srvr" {
			protocol = "srvr"
		} else if header[1] == 0 {
			return // a ZooKeeper session, which reads the membership
		}
		f.recordMu.Lock()
		f.requests = append(f.requests, address.Pod+" "+protocol)
		f.recordMu.Unlock()
		if protocol == "srvr" {
			_, _ = io.WriteString(server, "ClickHouse Keeper version: v25.3\nZxid: 0x7\nMode: follower\nNode count: 1\n")
		}
	}()
	return client, nil
}

// updateInstallation evaluates the builder's installation, and passes it to the prober.
func (f *proberFixture) updateInstallation() {
	f.builder.Installation.Now = time.Now()
	installation := f.builder.Evaluate().Installation
	f.setInstallation(f.target, listGroups(installation, listShardIndexes(installation)))
}

// takeRequests returns the requests since its last call, sorted.
func (f *proberFixture) takeRequests() []string {
	synctest.Wait()
	f.recordMu.Lock()
	defer f.recordMu.Unlock()
	requests := slices.Sorted(slices.Values(f.requests))
	f.requests = nil
	return requests
}

// countProbes returns how many SQL probes host a receives during the next duration.
func (f *proberFixture) countProbes(duration time.Duration) int {
	f.takeRequests()
	time.Sleep(duration)
	return len(slices.DeleteFunc(f.takeRequests(), func(r string) bool { return r != "a-0 sql" }))
}

func (f *proberFixture) probeForHost(t *testing.T, host string) {
	f.probeForDecision(t.Context(), f.builder.Installation, host, f.builder.Policy, true)
}

func (f *proberFixture) startProbing() {
	f.start()
	f.updateInstallation()
}

func TestDecisionProbesOnlyTheShardOfItsHost(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2, 2), func(t *testing.T, f *proberFixture) {
		f.probeForHost(t, "c")
		assert.Equal(t, "requests for one host", f.takeRequests(), []string{"c-0 sql", "d-0 sql"})
		assert.Equal(t, "ContainerID", f.copyResults()["c"].ContainerID, "c/0")
		assert.Equal(t, "Time", f.copyResults()["c"].Time, time.Now())
		f.probeForHost(t, "")
		assert.Equal(t, "requests for all hosts", f.takeRequests(), []string{"a-0 sql", "b-0 sql", "c-0 sql", "d-0 sql"})
	})
}

func TestDecisionForAReplicaThatIsAMemberProbesItsShardAndItsEnsemble(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2, 2, 2).WithEnsemble("ac"), func(t *testing.T, f *proberFixture) {
		f.probeForHost(t, "a")
		assert.Equal(t, "distinct requests", slices.Compact(f.takeRequests()),
			[]string{"a-0 sql", "a-0 srvr", "b-0 sql", "c-0 sql", "c-0 srvr"})
	})
}

func TestMergedResultIsUnresponsiveOnlyIfBothProbesAre(t *testing.T) {
	for _, c := range []struct{ replica, member, expected safety.ProbeError }{
		{safety.NoResponse, safety.NoResponse, safety.NoResponse},
		{safety.NoResponse, safety.ProbeSucceeded, safety.TransportError},
		{safety.ProbeSucceeded, safety.NoResponse, safety.TransportError},
		{safety.NoResponse, safety.TransportError, safety.TransportError},
		{safety.AccessDenied, safety.ProbeSucceeded, safety.AccessDenied},
	} {
		actual := mergeResults(&safety.ProbeResult{Failure: c.replica}, &safety.ProbeResult{Failure: c.member})
		if actual.Failure != c.expected {
			t.Errorf("mergeResults(%v, %v).Failure = %v, expected %v", c.replica, c.member, actual.Failure, c.expected)
		}
	}
	merged := mergeResults(&safety.ProbeResult{BufferedRows: 3}, &safety.ProbeResult{Role: safety.Leader, Zxid: 7})
	assert.Equal(t, "merged result", merged, &safety.ProbeResult{BufferedRows: 3, Role: safety.Leader, Zxid: 7})
}

func TestCachedMembershipIsAddedToOneResultWithHostNames(t *testing.T) {
	runProberTest(t, safetytest.NewCHK(2), func(t *testing.T, f *proberFixture) {
		f.groups[f.target.ref][safety.EnsembleID].membership = membership{
			members: []safety.Member{{Host: "a-0.keeper.db.svc"}, {Host: "b"}, {Host: "10.0.0.9"}}, readTime: time.Now(),
		}
		f.probeAll(t.Context(), false)
		assert.Equal(t, "requests", f.takeRequests(), []string{"a-0 srvr", "b-0 srvr"})
		assert.Equal(t, "members of a", f.copyResults()["a"].Members,
			[]safety.Member{{Host: "a"}, {Host: "b"}, {Host: "10.0.0.9"}})
		assert.Empty(t, "members of b", f.copyResults()["b"].Members)

		f.probeForHost(t, "a")
		assert.Empty(t, "members after a decision failed to read them", f.copyResults()["a"].Members)
	})
}

func TestHostsWithoutAReachableServerAreNotDialed(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(4), func(t *testing.T, f *proberFixture) {
		f.builder.With("a", safetytest.DeletePod).With("b", safetytest.MarkNodeUnreachable).With("c", safetytest.RemovePod)
		f.updateInstallation()
		f.probeAll(t.Context(), false)
		assert.Equal(t, "requests", f.takeRequests(), []string{"d-0 sql"})
		assert.Equal(t, "Failure of b", f.copyResults()["b"].Failure, safety.TransportError)
	})
}

func TestProbeOfUnhealthyGroupsSkipsTheOthers(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2, 2), func(t *testing.T, f *proberFixture) {
		f.builder.With("a", safetytest.MarkNotReady)
		f.updateInstallation()
		f.probeAll(t.Context(), true)
		assert.Equal(t, "requests", f.takeRequests(), []string{"a-0 sql", "b-0 sql"})
	})
}

func TestCanceledProbeReportsNoResults(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2), func(t *testing.T, f *proberFixture) {
		ctx, cancel := context.WithCancel(t.Context())
		f.dial = func(context.Context, probe.Address) (net.Conn, error) {
			cancel()
			return nil, context.Canceled
		}
		f.probeAll(ctx, false)
		assert.Equal(t, "result count", len(f.copyResults()), 0)
	})
}

func TestHealthyGroupsAreProbedPeriodicallyOnlyAfterStart(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2), func(t *testing.T, f *proberFixture) {
		assert.Equal(t, "probes before start", f.countProbes(time.Minute), 0)
		f.startProbing()
		assert.Equal(t, "probes in a minute", f.countProbes(time.Minute), 6)
		f.removeInstallation(f.target.ref)
		assert.Equal(t, "probes after removal", f.countProbes(time.Minute), 0)
		assert.Equal(t, "persistentHostCount", f.persistentHostCount, 0)
	})
}

func TestDecisionPostponesThePeriodicProbe(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2), func(t *testing.T, f *proberFixture) {
		f.startProbing()
		time.Sleep(healthyProbeInterval - time.Second)
		f.probeForHost(t, "a")
		assert.Equal(t, "probes within the interval", f.countProbes(healthyProbeInterval-time.Second), 0)
		assert.Equal(t, "probes at its end", f.countProbes(time.Second), 1)
	})
}

func TestUnhealthyHostIsProbedImmediatelyAndThenWithBackoff(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2), func(t *testing.T, f *proberFixture) {
		f.target.healthSource = safety.FromProbesOnDemand
		f.startProbing()
		assert.Equal(t, "probes while healthy", f.countProbes(time.Minute), 0)
		f.builder.With("a", safetytest.SetLoadJobs(1))
		f.updateInstallation()
		assert.Equal(t, "immediate requests", f.takeRequests(), []string{"a-0 sql", "b-0 sql"})
		assert.Equal(t, "probes in the first 5s", f.countProbes(5*time.Second), 10)
		time.Sleep(time.Hour)
		// The connections of an on-demand group are not persistent, so idleTimeout limits the backoff.
		assert.Equal(t, "probes in a minute, an hour later", f.countProbes(time.Minute), 20)
	})
}

func TestOnDemandResultsAreClearedAfterTheIdleTimeout(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(2), func(t *testing.T, f *proberFixture) {
		f.target.healthSource = safety.FromProbesOnDemand
		f.startProbing()
		f.probeForHost(t, "a")
		assert.Equal(t, "a has a result", f.copyResults()["a"] != nil, true)
		time.Sleep(idleTimeout)
		assert.Equal(t, "probes after the idle timeout", f.countProbes(time.Hour), 0)
		assert.Equal(t, "results", f.copyResults(), map[string]*safety.ProbeResult{"a": nil, "b": nil})
	})
}

func TestKeeperIsProbedOncePerTTLForItsClients(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(1), func(t *testing.T, f *proberFixture) {
		keeper := safetytest.NewCHK(1).WithAll(func(h *safety.Host, _ time.Time) { h.Pod.Ports.Plain = 2181 })
		f.builder.WithKeeper(keeper)
		f.setInstallation(probeTarget{ref: keeper.Installation.Ref, isEnabled: true},
			[]safety.Group{keeper.Installation.Ensemble()})
		f.probeForHost(t, "a")
		f.probeForHost(t, "a")
		assert.Equal(t, "requests within the TTL", f.takeRequests(), []string{"a-0 sql", "a-0 sql", "a-0 srvr"})
		time.Sleep(keeperResultTTL + time.Second)
		f.probeForHost(t, "a")
		assert.Equal(t, "requests after the TTL", f.takeRequests(), []string{"a-0 sql", "a-0 srvr"})
	})
}

func TestPersistentConnectionsAreLimited(t *testing.T) {
	builder := safetytest.NewCHI(slices.Repeat([]int{3}, 140)...)
	runProberTest(t, builder, func(t *testing.T, f *proberFixture) {
		f.dial = func(context.Context, probe.Address) (net.Conn, error) { return nil, io.EOF }
		f.probeAll(t.Context(), false)
		assert.Equal(t, "persistentHostCount", f.persistentHostCount, maxPersistentHosts/3*3)
	})
}

func TestPasswordIsNeverSentToAPlainPortIfTLSIsConfigured(t *testing.T) {
	runProberTest(t, safetytest.NewCHI(1).WithEnsemble("a"), func(t *testing.T, f *proberFixture) {
		f.access.TLS = new(tls.Config)
		f.probeAll(t.Context(), false)
		assert.Equal(t, "distinct requests", slices.Compact(f.takeRequests()), []string{"a-0 srvr"})
		assert.Equal(t, "Failure", f.copyResults()["a"].Failure, safety.AccessDenied)
	})
}
