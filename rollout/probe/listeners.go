package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	uptimeQuery = "SELECT toUInt64(uptime())"
	// uptimeTolerance covers the resolution of uptime() and of the API server's clock. No pod is replaced that fast.
	uptimeTolerance = 2 * time.Second
)

// ErrListenerControl marks an error of StopListeners or StartListeners that a retry cannot resolve. The listeners are
// as they were before the call.
var ErrListenerControl = errors.New("SYSTEM STOP LISTEN and SYSTEM START LISTEN are unavailable")

// listeners is the state of a server's native listeners. A Server shares it with its dedicated connections.
type listeners struct {
	httpAddress Address
	nativePorts safety.Ports

	isRecorded atomic.Bool // the pod says that some process may have stopped them
	isStopped  atomic.Bool // this process may have stopped them
}

// EnableHTTP sets the address that s uses while the listeners of nativePorts are stopped. Call it before any statement.
func (s *Server) EnableHTTP(address Address, nativePorts safety.Ports) {
	s.listeners.httpAddress, s.listeners.nativePorts = address, nativePorts
}

// SetListenerRecord tells s whether its pod has the record of stopped listeners. Only then does a closed native port
// make it try HTTP, which would otherwise cost a second tunnel for each probe of a starting host.
func (s *Server) SetListenerRecord(isRecorded bool) { s.listeners.isRecorded.Store(isRecorded) }

// connect attaches the driver to the native port, or to the HTTP port if the native listeners are stopped.
func (s *Server) connect(ctx context.Context) error {
	if s.listeners.isStopped.Load() {
		s.closeConnection()
		return s.connectOverHTTP(ctx)
	}
	err := s.connectNatively(ctx)
	if err == nil || !isPortClosed(err) || !s.listeners.isRecorded.Load() {
		return err
	}
	s.closeConnection()
	return s.connectOverHTTP(ctx)
}

// closeIfListenersStarted returns to the native port once the pod's record is gone. It requires the semaphore.
func (s *Server) closeIfListenersStarted() {
	if s.isConnectedOverHTTP() && !s.listeners.isStopped.Load() && !s.listeners.isRecorded.Load() {
		s.closeConnection()
	}
}

// StopListeners stops the native listeners: running queries finish, and no connection starts another. It is idempotent.
// It fails if the server has run for less than minUptime, because a tunnel reaches whichever pod has the name now.
func (s *Server) StopListeners(ctx context.Context, minUptime time.Duration) error {
	wasStopped := s.listeners.isStopped.Swap(true)
	if !wasStopped {
		s.Close()
	}
	var uptime uint64
	err := s.withConnection(ctx, probeTimeout, func(ctx context.Context) error {
		return s.queryRow(ctx, uptimeQuery, &uptime)
	})
	if err != nil && !wasStopped {
		s.listeners.isStopped.Store(false)
		if ctx.Err() == nil && !errors.As(err, new(noTunnelError)) {
			return fmt.Errorf("%w: the HTTP port: %w", ErrListenerControl, err)
		}
	}
	if err != nil {
		return err
	}
	if time.Duration(uptime)*time.Second+uptimeTolerance < minUptime {
		s.listeners.isStopped.Store(wasStopped)
		return fmt.Errorf("its server restarted %ds ago", uptime)
	}

	for i, statement := range s.listeners.formatStatements("STOP") {
		isRefused, err := s.execListenerStatement(ctx, statement)
		if isRefused && i == 0 && !wasStopped {
			s.listeners.isStopped.Store(false)
			s.Close()
			return fmt.Errorf("%w: %w", ErrListenerControl, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// StartListeners starts the native listeners. It is idempotent, and also succeeds if the process has exited.
func (s *Server) StartListeners(ctx context.Context) error {
	s.SetListenerRecord(true)
	for _, statement := range s.listeners.formatStatements("START") {
		isRefused, err := s.execListenerStatement(ctx, statement)
		// The HTTP listeners are never stopped. If that port is closed too, the next process starts with every listener.
		if err == nil || isPortClosed(err) {
			continue
		}
		if !isRefused {
			return err
		}
		if !s.isListening(ctx) {
			return fmt.Errorf("%w: %w", ErrListenerControl, err)
		}
	}
	if s.listeners.isStopped.Swap(false) {
		s.Close()
	}
	return nil
}

// isListening reports whether the native port accepts a login.
func (s *Server) isListening(ctx context.Context) bool {
	native := NewServer(s.dial, s.address, s.credentials, s.cache)
	defer native.Close()
	return native.withConnection(ctx, probeTimeout, func(context.Context) error { return nil }) == nil
}

// execListenerStatement also reports whether the server refused statement, which then had no effect.
func (s *Server) execListenerStatement(ctx context.Context, statement string) (isRefused bool, err error) {
	err = s.withConnection(ctx, probeTimeout, func(ctx context.Context) error { return s.conn.Exec(ctx, statement) })
	isRefused = errors.As(err, new(accessDeniedError)) ||
		slices.Contains([]int32{codeSyntaxError, codeReadOnly}, getErrorCode(err))
	return isRefused, err
}

// formatStatements returns one statement for each native port. verb is STOP or START.
func (l *listeners) formatStatements(verb string) []string {
	var statements []string
	if l.nativePorts.Plain != 0 {
		statements = append(statements, fmt.Sprintf("SYSTEM %s LISTEN TCP", verb))
	}
	if l.nativePorts.Secure != 0 {
		statements = append(statements, fmt.Sprintf("SYSTEM %s LISTEN TCP SECURE", verb))
	}
	return statements
}

// readListenerControl sets whether the listeners can be stopped. Before 24.11 a missing grant cannot be detected, and
// shows only when StopListeners is refused.
func (s *Server) readListenerControl(ctx context.Context, result *safety.ProbeResult) error {
	isGrantMissing, err := s.isGrantMissing(ctx, "SYSTEM LISTEN")
	if err != nil {
		return err
	}
	switch {
	case !s.features.stopListen:
		result.ListenerControl = safety.ServerTooOld
	case isGrantMissing:
		result.ListenerControl = safety.ListenGrantMissing
	case s.listeners.httpAddress.Port == 0:
		result.ListenerControl = safety.HTTPPortMissing
	default:
		result.ListenerControl = safety.ListenersStoppable
	}
	settings, err := s.getDrainSettings(ctx)
	result.WaitsForQueriesAtShutdown = settings.waitsForQueries
	return err
}
