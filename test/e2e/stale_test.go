package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// patchPodWithStalledWatches patches host's pod just before the plugin's first check before a delete. The plugin's
// watches deliver nothing from then until resumeWatches is called.
func patchPodWithStalledWatches(t *testing.T, f *fixture.Fixture, host, patch string) (resumeWatches func()) {
	recordsStopping := proxy.MatchNth(1, func(r proxy.Request) bool {
		return strings.Contains(string(r.Body), "/binaryData/hosts")
	})
	stalled := make(chan func(), 1)
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if recordsStopping(r) {
			endStall := f.Proxy.StallWatches()
			t.Cleanup(endStall)
			f.PatchPod(host, patch)
			stalled <- endStall
		}
		return proxy.NoFault
	})
	return func() { (<-stalled)() }
}

func TestCheckBeforeDeleteDetectsAPeerChangeThatTheWatchMissed(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	peer := f.Host(0, 1)
	formatReadyPatch := func(value string) string {
		return `{"metadata":{"labels":{"` + f.Installation.Kind.Label("ready") + `":"` + value + `"}}}`
	}
	resumeWatches := patchPodWithStalledWatches(t, f, peer, formatReadyPatch("no"))
	run := f.NewRestartCommand().Start()
	run.WaitOutput("last-replica: " + peer + " is Degraded")
	assert.Equal(t, "deletes", f.Proxy.Counts().Requests["delete pods"], 0)

	f.PatchPod(peer, formatReadyPatch("yes"))
	resumeWatches()
	run.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestDeleteWithAStaleResourceVersionIsRejectedAndRetried(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	var refused atomic.Bool
	f.Proxy.AddResponseHook(func(r proxy.Request, status int) {
		if r.Verb == "delete" && status == http.StatusConflict {
			refused.Store(true)
		}
	})
	resumeWatches := patchPodWithStalledWatches(t, f, f.Host(0, 0), `{"metadata":{"annotations":{"changed":"yes"}}}`)
	run := f.NewRestartCommand().Start()
	f.WaitForRestartCount(1)
	assert.Equal(t, "a delete was refused first", refused.Load(), true)

	resumeWatches()
	run.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
