package server

import (
	"cmp"
	"io"
	"net"
	"sync"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
)

// fakeLifecycle implements the shutdown of a fake server: its ports close immediately, and it exits after
// stopDuration.
type fakeLifecycle struct {
	closePorts    func()
	terminateTime time.Time
	stopDuration  time.Duration
}

func (s *fakeLifecycle) terminate() {
	s.terminateTime = time.Now()
	s.closePorts()
}

func (s *fakeLifecycle) kill() { s.closePorts() }

func (s *fakeLifecycle) exitCode() (code int, exited bool) {
	return 0, !s.terminateTime.IsZero() && time.Since(s.terminateTime) >= s.stopDuration
}

func (*fakeLifecycle) logs() string { return "" }

// fakeClickHouse forwards its connections to a real server.
type fakeClickHouse struct {
	fakeLifecycle
	listener      *loopback.Listener
	sharedAddress string

	mu    sync.Mutex
	route route
}

type route struct {
	drop, stall bool
	address     string
}

func startFakeClickHouse(address, shared string, behavior HostBehavior) (*fakeClickHouse, error) {
	listener, err := loopback.Listen(address)
	if err != nil {
		return nil, err
	}
	r := &fakeClickHouse{listener: listener, sharedAddress: shared}
	r.closePorts = func() { _ = listener.Close() }
	r.setBehavior(behavior)
	go listener.Serve(r.serveConnection)
	return r, nil
}

func (r *fakeClickHouse) setBehavior(behavior HostBehavior) {
	r.stopDuration = behavior.StopDuration
	next := route{drop: behavior.DropSQL, stall: behavior.StallSQL, address: cmp.Or(behavior.SQLAddress, r.sharedAddress)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if next != r.route {
		r.route = next
		r.listener.CloseConnections()
	}
}

func (*fakeClickHouse) state() State { return Serving }

// serveConnection ignores I/O errors, because a disconnect of either side is the normal end of a connection.
func (r *fakeClickHouse) serveConnection(client net.Conn) {
	r.mu.Lock()
	to := r.route
	r.mu.Unlock()
	if to.drop {
		return
	}
	if to.stall {
		_, _ = io.Copy(io.Discard, client)
		return
	}
	upstream, err := net.Dial("tcp", to.address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(upstream, client)
		_ = upstream.Close()
	}()
	_, _ = io.Copy(client, upstream)
}

// fakeKeeper adapts a keeper.Member to the program interface.
type fakeKeeper struct {
	fakeLifecycle
	raft *keeper.Member
}

func startFakeKeeper(ensemble *keeper.Ensemble, host, address string, behavior HostBehavior) (*fakeKeeper, error) {
	raft, err := ensemble.StartMember(host, address, behavior.Keeper)
	if err != nil {
		return nil, err
	}
	return &fakeKeeper{raft: raft, closePorts: sync.OnceFunc(raft.Stop)}, nil
}

func (m *fakeKeeper) setBehavior(behavior HostBehavior) {
	m.stopDuration = behavior.StopDuration
	m.raft.SetBehavior(behavior.Keeper)
}

func (m *fakeKeeper) state() State {
	switch m.raft.State() {
	case keeper.Joined:
		return Serving
	case keeper.Leaderless:
		return Leaderless
	case keeper.Joining:
		return Joining
	default:
		return Unhealthy
	}
}
