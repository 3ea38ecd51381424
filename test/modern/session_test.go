package modern

import (
	"context"
	"net"
	"runtime"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// This test measures the heap, so it does not run in parallel with others.
func TestIdleConnectionStaysOpenWithoutTheDriversBuffer(t *testing.T) {
	const serverCount, maxBytesPerServer = 40, 32 << 10
	e := startEngine(t)
	dialCount := 0
	dial := func(ctx context.Context, address probe.Address) (net.Conn, error) {
		dialCount++
		return probe.DialDirect(ctx, address)
	}
	heapBefore, cache := measureLiveHeap(), probe.NewSchemaCache()
	var servers []*probe.Server
	for range serverCount {
		address := probe.Address{Pod: "engine", IP: e.ip, Port: server.NativePort}
		s := probe.NewServer(dial, address, probe.Credentials{User: documentedUser}, cache)
		t.Cleanup(s.Close)
		servers = append(servers, s)
	}
	for range 2 {
		for _, s := range servers {
			assert.Equal(t, "probe error", e.probeServer(s).Error, "")
		}
		isReleased := func(context.Context) (bool, error) {
			return measureLiveHeap() < heapBefore+serverCount*maxBytesPerServer, nil
		}
		assert.NoError(t, wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 20*time.Second, true, isReleased))
	}
	// On a busy machine a probe can time out, which closes its connection.
	if dialCount > serverCount*3/2 {
		t.Errorf("%d connections for two probes of %d servers, expected one for each server", dialCount, serverCount)
	}
}

func measureLiveHeap() uint64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}
