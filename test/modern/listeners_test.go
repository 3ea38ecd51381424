package modern

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// connectWithHTTP is connectAs for a client that can stop the listeners through httpAddress. It counts its connections.
func (e *engine) connectWithHTTP(user string, httpAddress probe.Address) (*probe.Server, *atomic.Int32) {
	dialCount := new(atomic.Int32)
	dial := func(ctx context.Context, address probe.Address) (net.Conn, error) {
		dialCount.Add(1)
		return probe.DialDirect(ctx, address)
	}
	address := probe.Address{Pod: "engine", IP: e.ip, Port: server.NativePort}
	s := probe.NewServer(dial, address, probe.Credentials{User: user}, probe.NewSchemaCache())
	s.EnableHTTP(httpAddress, safety.Ports{Plain: server.NativePort})
	e.Cleanup(s.Close)
	return s, dialCount
}

func (e *engine) httpAddress() probe.Address {
	return probe.Address{Pod: "engine", IP: e.ip, Port: server.HTTPPort}
}

func (e *engine) isListening() bool {
	conn, err := net.Dial("tcp", loopback.FormatAddress(e.ip, server.NativePort))
	return err == nil && conn.Close() == nil
}

// startTLSProxy terminates TLS for the HTTP port, since the engine has no HTTPS listener.
func (e *engine) startTLSProxy() probe.Address {
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{
		Scheme: "http", Host: loopback.FormatAddress(e.ip, server.HTTPPort),
	})
	upstream.Transport = new(http.Transport)
	proxy := httptest.NewTLSServer(upstream)
	e.Cleanup(proxy.Close)
	roots, listening := x509.NewCertPool(), proxy.Listener.Addr().(*net.TCPAddr)
	roots.AddCert(proxy.Certificate())
	return probe.Address{
		Pod: "engine", IP: listening.IP.String(), Port: int32(listening.Port),
		TLS: &tls.Config{RootCAs: roots, ServerName: proxy.Certificate().DNSNames[0]},
	}
}

func TestEveryStatementOfTheQueryDrainSharesOneHTTPConnection(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createTableOnDisk("t")
	for protocol, address := range map[string]probe.Address{"HTTP": e.httpAddress(), "HTTPS": e.startTLSProxy()} {
		s, dialCount := e.connectWithHTTP(documentedUser, address)
		native := e.probeServer(s)
		assert.Equal(t, "ListenerControl", native.ListenerControl, safety.ListenersStoppable)
		dialCount.Store(0)

		assert.NoError(t, s.StopListeners(t.Context(), 0))
		assert.Equal(t, "listening after the stop over "+protocol, e.isListening(), false)
		native.UsedHTTP = true
		assert.Equal(t, "probe result over "+protocol, s.ProbeHealth(t.Context()), native)
		_, err := s.ReadActivity(t.Context())
		assert.NoError(t, err)
		assert.NoError(t, s.FlushPendingWrites(t.Context(), native.Tables, time.Minute))
		_, err = s.CaptureWatermark(t.Context(), func(string) bool { return false })
		assert.NoError(t, err)
		assert.NoError(t, s.StopListeners(t.Context(), 0))
		assert.NoError(t, s.StartListeners(t.Context()))
		assert.Equal(t, protocol+" connections", dialCount.Load(), 1)
		assert.Equal(t, "UsedHTTP after the start", e.probeServer(s).UsedHTTP, false)
	}
}

func TestAnotherProcessUsesHTTPOnlyIfThePodHasTheRecord(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.mustQuery("SYSTEM STOP LISTEN TCP")
	s, _ := e.connectWithHTTP(documentedUser, e.httpAddress())
	assert.Equal(t, "failure without the record", s.ProbeHealth(t.Context()).Failure, safety.NoResponse)
	s.SetListenerRecord(true)
	assert.Equal(t, "UsedHTTP", e.probeServer(s).UsedHTTP, true)

	unprivileged, _ := e.connectWithHTTP("no_flush", e.httpAddress())
	assert.ErrorIs(t, unprivileged.StartListeners(t.Context()), probe.ErrListenerControl)
	assert.NoError(t, s.StartListeners(t.Context()))
	assert.Equal(t, "listening", e.isListening(), true)
	assert.NoError(t, unprivileged.StartListeners(t.Context()))
}

func TestListenersStayOpenWhereTheyCannotBeStopped(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	untrusted := e.startTLSProxy()
	untrusted.TLS.ServerName = "another.test"
	for _, c := range []struct {
		user     string
		address  probe.Address
		expected safety.ListenerControl
	}{
		{"no_flush", e.httpAddress(), safety.ListenGrantMissing},
		{"readonly", e.httpAddress(), safety.ListenGrantMissing},
		{documentedUser, probe.Address{}, safety.HTTPPortMissing},
		{documentedUser, untrusted, safety.ListenersStoppable},
	} {
		s, _ := e.connectWithHTTP(c.user, c.address)
		assert.Equal(t, "ListenerControl of "+c.user, e.probeServer(s).ListenerControl, c.expected)
		assert.ErrorIs(t, s.StopListeners(t.Context(), 0), probe.ErrListenerControl)
		assert.Equal(t, "UsedHTTP", e.probeServer(s).UsedHTTP, false)
	}

	s, _ := e.connectWithHTTP(documentedUser, e.httpAddress())
	assert.ErrorContains(t, s.StopListeners(t.Context(), time.Hour), "its server restarted")
	assert.Equal(t, "listening", e.isListening(), true)
}

func TestActivityShowsABufferedWriteThatHasBeenFlushed(t *testing.T) {
	t.Parallel()
	e := startEngine(t, "<keep_alive_timeout>7</keep_alive_timeout>",
		"<shutdown_wait_unfinished_queries>1</shutdown_wait_unfinished_queries>",
		"<shutdown_wait_unfinished>60</shutdown_wait_unfinished>")
	s := e.connectAs(documentedUser)
	assert.Equal(t, "WaitsForQueriesAtShutdown", e.probeServer(s).WaitsForQueriesAtShutdown, true)
	readActivity := func() safety.Activity {
		activity, err := s.ReadActivity(t.Context())
		assert.NoError(t, err)
		return activity
	}
	idle := readActivity()
	assert.Equal(t, "writes", idle.Writes, safety.VolatileWrites{})
	assert.Equal(t, "KeepAliveTimeout", idle.KeepAliveTimeout, 7*time.Second)
	assert.Equal(t, "OtherNativeConnections", idle.OtherNativeConnections, 0)

	e.createBufferedRows()
	assert.Equal(t, "writes before the flush", readActivity().Writes, safety.VolatileWrites{BufferedRows: 2})
	assert.NoError(t, s.FlushPendingWrites(t.Context(), e.probeServer(s).Tables, time.Minute))
	assert.Equal(t, "writes after the flush", readActivity().Writes, safety.VolatileWrites{BufferFlushes: 1})
}
