package loopback

import (
	"net"
	"sync"
	"syscall"
)

// Listener is a TCP listener whose Close also closes the accepted connections, as the exit of a process does.
type Listener struct {
	*net.TCPListener

	mu          sync.Mutex
	connections map[*conn]struct{}
	closed      bool
}

// Listen binds address.
func Listen(address string) (*Listener, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &Listener{TCPListener: l.(*net.TCPListener), connections: map[*conn]struct{}{}}, nil
}

// Accept waits for the next connection.
func (l *Listener) Accept() (net.Conn, error) {
	accepted, err := l.TCPListener.Accept()
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed && err == nil:
		_ = accepted.Close()
		return nil, net.ErrClosed
	case l.closed:
		return nil, net.ErrClosed
	case err != nil:
		return nil, err
	}
	c := &conn{Conn: accepted, owner: l}
	l.connections[c] = struct{}{}
	return c, nil
}

// Serve calls handle for each connection, and then closes it, until the listener closes.
func (l *Listener) Serve(handle func(net.Conn)) {
	for {
		c, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			handle(c)
			_ = c.Close()
		}()
	}
}

// CloseConnections closes the accepted connections and continues to listen.
func (l *Listener) CloseConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.connections {
		_ = c.Conn.Close()
	}
	clear(l.connections)
}

// Close stops listening and closes the accepted connections.
func (l *Listener) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	defer l.CloseConnections()
	// A child process that another test has forked holds a copy of the socket until its exec. close(2) alone would
	// leave the address bound; shutdown(2) releases it for every copy.
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	}
	return l.TCPListener.Close()
}

type conn struct {
	net.Conn
	owner *Listener
}

func (c *conn) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.connections, c)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
