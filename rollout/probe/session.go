package probe

import (
	"bytes"
	"net"
	"sync/atomic"
	"time"
)

// driverIdleTimeout is how long an unused driver stays attached to its session. It exceeds the interval of a poll.
const driverIdleTimeout = 250 * time.Millisecond

// session is a logged-in native connection that outlives the driver which uses it.
//
// A driver holds a 128 KiB read buffer, and a new tunnel costs an API request. To pay for neither with hundreds of
// idle hosts, only the session is kept. The native protocol has no state between two queries except the result of
// the handshake, so the next driver is given the recorded response, and its own handshake is discarded.
type session struct {
	conn        net.Conn
	serverHello bytes.Buffer
	isClosed    atomic.Bool
}

// attachment is the net.Conn of one driver.
type attachment struct {
	net.Conn
	session       *session
	replay        *bytes.Reader // nil for the session's first driver
	isHandshaking bool
	isDetached    atomic.Bool
}

// attach returns the connection for a new driver. The caller clears isHandshaking once that driver has logged in.
func (s *session) attach() *attachment {
	a := &attachment{Conn: s.conn, session: s, isHandshaking: true}
	if s.serverHello.Len() > 0 {
		a.replay = bytes.NewReader(s.serverHello.Bytes())
	}
	return a
}

func (s *session) close() error {
	s.isClosed.Store(true)
	return s.conn.Close()
}

func (a *attachment) Read(p []byte) (int, error) {
	if !a.isHandshaking {
		return a.Conn.Read(p)
	}
	if a.replay != nil {
		return a.replay.Read(p)
	}
	n, err := a.Conn.Read(p)
	a.session.serverHello.Write(p[:n])
	return n, err
}

func (a *attachment) Write(p []byte) (int, error) {
	if a.isHandshaking && a.replay != nil {
		return len(p), nil
	}
	return a.Conn.Write(p)
}

// Close ends the session, unless the driver has been detached from it.
func (a *attachment) Close() error {
	if a.isDetached.Load() {
		return nil
	}
	return a.session.close()
}

// scheduleDetach restarts the idle timer. The caller holds the semaphore.
func (s *Server) scheduleDetach() {
	if s.idleTimer == nil {
		s.idleTimer = time.AfterFunc(driverIdleTimeout, s.detachIdleDriver)
		return
	}
	s.idleTimer.Reset(driverIdleTimeout)
}

// detachIdleDriver frees the driver and keeps its session, unless a statement is running.
func (s *Server) detachIdleDriver() {
	select {
	case s.semaphore <- struct{}{}:
		defer func() { <-s.semaphore }()
	default:
		return
	}
	if s.conn == nil || s.isConnectedOverHTTP() || s.attachment.session.isClosed.Load() {
		return // after an error, the driver may have dialed a connection of its own
	}
	s.attachment.isDetached.Store(true)
	s.conn.Close()
	s.conn = nil
}
