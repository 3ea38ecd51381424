//go:build slow

package slow

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/load"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

const listenersAnnotation = "kubectl-clickhouse/listeners-stopped"

// legacyUser has the grants that were documented before SYSTEM LISTEN was.
const legacyUser = `<legacy><password/><networks><ip>127.0.0.0/8</ip></networks><profile>default</profile><grants>
	<query>GRANT SELECT ON system.*</query>
	<query>GRANT SHOW TABLES, OPTIMIZE, SYSTEM FLUSH DISTRIBUTED, SYSTEM FLUSH ASYNC INSERT QUEUE ON *.*</query>
</grants></legacy>`

// installModernPair installs one shard of two replicas on ClickHouse 26.7, with a quiet period of 3s.
func installModernPair(t *testing.T, editPod ...func(*corev1.PodSpec)) *fixture.Fixture {
	t.Helper()
	f := fixture.NewEmpty(t)
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) {
		b.Config, b.Users = "<keep_alive_timeout>2</keep_alive_timeout>", legacyUser
	})
	chi := operator.NewCHI("events", 1, 2).WithModernServers()
	for _, edit := range editPod {
		chi.WithPodSpec(edit)
	}
	f.Installation = f.Install(chi)
	return f
}

func createPooledSchema(f *fixture.Fixture, host string) {
	for _, statement := range load.PooledSchema {
		f.MustQuery(host, statement)
	}
}

func isListening(f *fixture.Fixture, host string) bool {
	conn, err := net.Dial("tcp", loopback.FormatAddress(f.IP(host), server.NativePort))
	return err == nil && conn.Close() == nil
}

// startBlockedQuery runs a query on host that reads from the test's HTTP server. finishQuery lets it end, and returns
// its error.
func startBlockedQuery(t *testing.T, f *fixture.Fixture, host string) (finishQuery func() error) {
	t.Helper()
	var hasStarted atomic.Bool
	release, result := make(chan struct{}), make(chan error, 1)
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		hasStarted.Store(true)
		select {
		case <-release:
		case <-t.Context().Done():
		}
		_, _ = io.WriteString(w, "42\n")
	}))
	t.Cleanup(source.Close)
	go func() {
		const query = "SELECT n FROM url('%s', CSV, 'n UInt8') SETTINGS http_receive_timeout = 600"
		_, err := f.Query(t.Context(), host, fmt.Sprintf(query, source.URL))
		result <- err
	}()
	f.WaitUntil("the query to start", hasStarted.Load)
	return sync.OnceValue(func() error {
		close(release)
		return <-result
	})
}

func TestTenRestartsFailNoDistributedQueryAndLoseNoAcknowledgedRow(t *testing.T) {
	t.Parallel()
	f := installModernPair(t)
	traffic := f.StartPooledLoad(f.Installation)
	for range 10 {
		f.NewRestartCommand().ExpectExitCode(0)
		f.AssertAllRestartedAndInService()
		f.Oracle.ResetRestarts()
	}
	report, err := traffic.Verify(t.Context())
	assert.NoError(t, err)
	t.Logf("%+v", report)
	assert.Empty(t, "errors of Distributed queries", report.QueryErrors)
	assert.Equal(t, "lost rows", report.Missing, 0)
	assert.Equal(t, "the load ran", report.Queries >= 20 && report.Acknowledged >= 20, true)
}

func TestHostIsRefusedWhileAnOpenHTTPConnectionWritesToItsBufferTable(t *testing.T) {
	t.Parallel()
	f := installModernPair(t)
	host := f.Host(0, 0)
	createPooledSchema(f, host)
	// Each insert fills this table, which flushes at once. So no sample of StorageBufferRows shows the writer.
	f.MustQuery(host, "CREATE TABLE ingest.small (n UInt64) ENGINE = Buffer(store, rows, 1, 0, 0, 0, 10, 0, 1e9)")
	client, stop := &http.Client{Transport: new(http.Transport)}, make(chan struct{})
	var (
		writer            sync.WaitGroup
		acknowledgedCount int
	)
	writer.Go(func() {
		url := "http://" + loopback.FormatAddress(f.IP(host), server.HTTPPort)
		wait.Until(func() {
			response, err := client.Post(url, "text/plain", strings.NewReader("INSERT INTO ingest.small SELECT 1"))
			if err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
				acknowledgedCount++
			}
		}, time.Second, stop)
	})
	stopWriter := sync.OnceFunc(func() {
		close(stop)
		writer.Wait()
	})
	t.Cleanup(stopWriter)

	run := f.NewRestartCommand("--host", host, "--drain-timeout=1s").Start()
	run.WaitOutput("volatile-data: .*clients still write to them|deleted its pod")
	f.AssertRestarted()
	stopWriter()
	run.ExpectExitCode(0)
	assert.Equal(t, "rows", f.MustQuery(host, "SELECT count() FROM "+load.RowsTable), fmt.Sprint(acknowledgedCount))
}

func TestUserWithoutTheListenGrantRollsWithAWarningUnlessRowsAreAtRisk(t *testing.T) {
	t.Parallel()
	f := installModernPair(t)
	host := f.Host(0, 0)
	createPooledSchema(f, host)
	db := clickhouse.OpenDB(&clickhouse.Options{Addr: []string{loopback.FormatAddress(f.IP(host), server.NativePort)}})
	_, err := db.ExecContext(t.Context(), "INSERT INTO "+load.BufferTable+" SELECT 1")
	assert.NoError(t, err)

	run := f.NewRestartCommand("--sql-user=legacy").Start()
	run.WaitOutput("volatile-data: .*native connections are open|deleted its pod")
	f.AssertRestarted()
	assert.NoError(t, db.Close())
	assert.Contains(t, run.ExpectExitCode(0).Output, "GRANT SYSTEM LISTEN ON *.*", "shutdown_wait_unfinished_queries")
	f.AssertAllRestartedAndInService()
	assert.Equal(t, "rows", f.MustQuery(host, "SELECT count() FROM "+load.RowsTable), "1")
}

func TestListenersStayOpenForALivenessProbeThatUsesThem(t *testing.T) {
	t.Parallel()
	f := installModernPair(t, func(pod *corev1.PodSpec) {
		pod.Containers[0].LivenessProbe = &corev1.Probe{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromString("tcp")}}
	})
	host := f.Host(0, 0)
	finishQuery := startBlockedQuery(t, f, host)
	run := f.NewRestartCommand("--host", host).Start()
	run.WaitOutput("waiting for its running queries")
	assert.Equal(t, "the native port is open", isListening(f, host), true)
	assert.NoError(t, finishQuery())
	assert.Contains(t, run.ExpectExitCode(0).Output, "the liveness probe may use them")
}

func TestListenersThatHaveStartedAgainAreStoppedBeforeTheDelete(t *testing.T) {
	t.Parallel()
	f := installModernPair(t)
	host := f.Host(0, 0)
	var wasListeningAtDelete atomic.Bool
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if r.String() == "delete pods" {
			wasListeningAtDelete.Store(isListening(f, host))
		}
		return proxy.NoFault
	})
	finishQuery := startBlockedQuery(t, f, host)
	run := f.NewRestartCommand("--host", host).Start()
	run.WaitOutput("waiting for its running queries")
	assert.Matches(t, f.GetStatusOutput("events"), host+` Healthy: .*with its native listeners stopped`)

	f.MustQuery(host, "SYSTEM START LISTEN TCP") // as a reload of the configuration does
	assert.NoError(t, finishQuery())
	run.ExpectExitCode(0)
	assert.Equal(t, "the native port was open at the delete", wasListeningAtDelete.Load(), false)
}

// killAtRequest calls start, and kills that run when it sends the first request that matches. That request has no
// effect.
func killAtRequest(f *fixture.Fixture, start func() *testenv.RunningCommand, match func(proxy.Request) bool) {
	var hasMatched atomic.Bool
	isKilled := make(chan struct{})
	removeHook := f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if !match(r) {
			return proxy.NoFault
		}
		hasMatched.Store(true)
		<-isKilled
		return proxy.Reset
	})
	defer removeHook()
	defer close(isKilled)
	run := start()
	f.WaitUntil("the request at which to kill the run", hasMatched.Load)
	run.Kill()
}

func TestEveryRecoveryRestoresAHostAfterAKillAtEachStepOfItsQueryDrain(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"resume": {"rollout", "resume", "events"},
		"abort":  {"rollout", "abort", "events"},
		"heal":   {"heal", "events"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := installModernPair(t)
			host := f.Host(0, 0)
			createPooledSchema(f, host)
			const listTables = "SELECT database, name FROM system.tables WHERE database IN ('store', 'ingest') ORDER BY ALL"
			expectedTables := f.MustQuery(host, listTables)
			for i, step := range listKillSteps(t, f, host) {
				t.Log("killing the run " + step.description)
				f.MustQuery(host, "INSERT INTO "+load.BufferTable+" SELECT 1")
				step.kill()
				f.WaitPod(host, "to have the record", hasListenerRecord)
				assert.Equal(t, "the native port is open after the kill", isListening(f, host), step.isListening)

				f.ExpireLease()
				f.NewPluginCommand(args...).ExpectExitCode(0)
				f.WaitInService(f.Installation)
				f.WaitPod(host, "to have no record", func(pod *corev1.Pod) bool { return !hasListenerRecord(pod) })
				assert.Equal(t, "the native port is open", isListening(f, host), true)
				assert.Equal(t, "tables", f.MustQuery(host, listTables), expectedTables)
				assert.Equal(t, "rows", f.MustQuery(host, "SELECT count() FROM "+load.BufferTable), fmt.Sprint(i+1))
				if name == "heal" { // which leaves the rollout resumable
					f.NewRolloutCommand("abort").ExpectExitCode(0)
				}
				f.Oracle.ResetRestarts()
			}
		})
	}
}

func hasListenerRecord(pod *corev1.Pod) bool { return pod.Annotations[listenersAnnotation] != "" }

// killStep starts a restart, and kills it at one step.
type killStep struct {
	description string
	isListening bool // after the kill
	kill        func()
}

func listKillSteps(t *testing.T, f *fixture.Fixture, host string) []killStep {
	start := func() *testenv.RunningCommand { return f.NewRestartCommand("--host", host).Start() }
	isRecordPatch := func(r proxy.Request, value string) bool {
		return r.String() == "patch pods" && bytes.Contains(r.Body, []byte(listenersAnnotation+`":`+value))
	}
	return []killStep{
		{"after it wrote the record", true, func() {
			var isRecorded atomic.Bool
			killAtRequest(f, start, func(r proxy.Request) bool {
				isRecorded.CompareAndSwap(false, isRecordPatch(r, `"true"`))
				return isRecorded.Load() && r.Verb == "connect"
			})
		}},
		{"while it waits for a query", false, func() {
			finishQuery := startBlockedQuery(t, f, host)
			run := start()
			run.WaitOutput("waiting for its running queries")
			run.Kill()
			assert.NoError(t, finishQuery())
		}},
		{"as it begins to flush", false, func() {
			killAtRequest(f, start, func(r proxy.Request) bool {
				return r.Verb == "connect" && !isListening(f, host)
			})
		}},
		{"as it records the stop, after the quiet period", false, func() {
			killAtRequest(f, start, func(r proxy.Request) bool {
				return r.Resource == "configmaps" && r.IsWrite() && !isListening(f, host)
			})
		}},
		{"as it sends the delete", false, func() {
			killAtRequest(f, start, proxy.MatchRequest("delete", "pods"))
		}},
		{"after it started the listeners again, before it removed the record", true, func() {
			finishQuery := startBlockedQuery(t, f, host)
			killAtRequest(f, func() *testenv.RunningCommand {
				run := start()
				run.WaitOutput("waiting for its running queries")
				run.Signal(syscall.SIGINT)
				return run
			}, func(r proxy.Request) bool { return isRecordPatch(r, "null") })
			assert.NoError(t, finishQuery())
		}},
	}
}
