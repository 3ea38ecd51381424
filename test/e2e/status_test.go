package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestStatusShowsTheWorstShardFirstWithItsReasons(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 3, 2))
	f.DeleteStatefulSet(f.Host(1, 0))
	f.ScaleToZero(f.Host(2, 0))
	f.ScaleToZero(f.Host(2, 1))
	assert.Equal(t, "table", f.GetStatusOutput(), `NAME         SHARD    STATE     HEALTHY   SPARE   DETAIL
chi/events   main/2   Down      0/2       0       chi-events-main-2-0 Missing: its StatefulSet is scaled to zero
                                                  chi-events-main-2-1 Missing: its StatefulSet is scaled to zero
chi/events   main/1   Reduced   1/2       0       chi-events-main-1-0 Missing: no StatefulSet
chi/events   main/0   Full      2/2       1
`)
	assert.Matches(t, f.GetStatusOutput("events", "-o", "wide"),
		`chi-events-main-0-1 +Healthy +3h\S* +- +18\.16\S* +0s +0 +\S+$`, `chi-events-main-1-0 +Missing .* no StatefulSet$`)
	assert.Matches(t, f.GetStatusOutput("-o", "yaml"), "^kind: Status$", "state: Missing$")
	assert.Equal(t, "jsonpath", f.GetStatusOutput("-o", "jsonpath={.installations[0].shards[*].spare}"), "1 0 0")
	const template = "go-template={{range .installations}}{{.kind}}/{{.name}}{{end}}"
	assert.Equal(t, "go-template", f.GetStatusOutput("-o", template), "chi/events")

	type host struct{ Name, State, Reason string }
	var report struct {
		Installations []struct{ Shards []struct{ Hosts []host } }
	}
	assert.NoError(t, json.Unmarshal([]byte(f.GetStatusOutput("-o", "json")), &report))
	assert.Equal(t, "json", report.Installations[0].Shards[1].Hosts,
		[]host{{f.Host(1, 0), "Missing", "no StatefulSet"}, {f.Host(1, 1), "Healthy", ""}})
	f.AssertNoWrites()
}

func TestStatusDistinguishesEveryHostState(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 4, 2))
	hosts := f.Hosts()
	f.FailImagePull(hosts[0])
	f.StartCrashLoop(hosts[1])
	f.BlockStartup(hosts[2])
	f.ReplacePod(hosts[2])
	f.FailReadinessProbe(hosts[3])
	f.EditCurrentPodBehavior(hosts[4], func(b *testenv.HostBehavior) { b.DropSQL = true })
	f.EditCurrentPodBehavior(hosts[5], func(b *testenv.HostBehavior) { b.NeverConfirmStop = true })
	f.DeletePod(hosts[5])
	f.PatchPod(hosts[6], `{"metadata":{"labels":{"clickhouse.altinity.com/ready":"no"}}}`)
	f.AllowLeftOutOfService(hosts[6])
	assert.Equal(t, "states", f.GetStatusOutput("-o", "jsonpath={..hosts[*].state}"),
		"Stuck Crashing Starting Sick Unknown Terminating Degraded Healthy")
	assert.Matches(t, f.GetStatusOutput("--probe=pod"), "^--probe pod: only pod status was read")
}

func TestStatusPrintsASharedCauseOnce(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 8, 2), testenv.WithNodeCount(2))
	assert.Matches(t, f.GetStatusOutput(), `\A.*\nchi/events +8 shards +Full +16/16 +1\n\z`)

	node := f.Kubelet.NodeOf(f.Host(0, 0))
	f.RequireNoError(node.Disconnect(t.Context()))
	for _, host := range f.Hosts() {
		if f.Kubelet.NodeOf(host) == node {
			f.WaitNotReady(host)
		}
	}
	output := f.GetStatusOutput()
	assert.Matches(t, output, "^chi/events: node "+node.Name+` is not ready \(chi-events-main-0-0, .* more\)$`)
	assert.Equal(t, "mentions of the node in\n"+output, strings.Count(output, node.Name), 1)
}
