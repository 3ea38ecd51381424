// Package server runs the containers of the test environment: a real ClickHouse or ZooKeeper process, or a fake
// server that needs only one socket.
package server

import (
	"fmt"
	"sync"
	"time"
)

// State is the actual state of a container, which can differ from the status of its pod.
type State int

// The states of a container.
const (
	// Down is a container that has exited, or is shutting down.
	Down State = iota
	// Loading is a container whose ports are not open yet.
	Loading
	// Joining is a Keeper member that responds to commands and has not joined Raft yet.
	Joining
	// Leaderless is a Keeper member that participates in Raft, in an ensemble with no leader.
	Leaderless
	// Unhealthy is a server that accepts connections and cannot serve requests.
	Unhealthy
	// Serving is a server that serves requests.
	Serving
)

// Exit codes, as ClickHouse and the container runtime report them.
const (
	exitCrash  = 70
	exitKilled = 137
)

// program is a server that has opened its ports, or is about to.
type program interface {
	setBehavior(HostBehavior)
	state() State
	terminate()
	kill()
	// exitCode reports whether the program has exited, and its exit code.
	exitCode() (code int, exited bool)
	logs() string
}

// Container is one run of a pod's server container. Only Sync and Kill advance its life cycle.
type Container struct {
	startProgram func(HostBehavior) (program, error)
	startTime    time.Time

	mu          sync.Mutex
	program     program // nil while loading
	log         string
	signaled    bool
	terminating bool
	exited      bool
	code        int
}

// Sync advances the container according to the current time and behavior, and reports whether it has exited.
func (c *Container) Sync(behavior HostBehavior) (code int, exited bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	age := time.Since(c.startTime)
	switch {
	case c.exited:
		return c.code, true
	case behavior.CrashAfter > 0 && age >= behavior.CrashAfter:
		c.logf("<Fatal> Application: injected crash")
		c.recordExit(exitCrash)
	case c.signaled && !c.terminating && !behavior.IgnoreSIGTERM:
		c.terminating = true
		c.logf("<Information> Application: Received termination signal (Terminated)")
		if c.program == nil {
			c.recordExit(0)
		} else {
			c.program.terminate()
		}
	case c.program != nil:
		c.program.setBehavior(behavior)
		if code, exited := c.program.exitCode(); exited {
			c.recordExit(code)
		}
	case age >= behavior.StartDuration:
		started, err := c.startProgram(behavior)
		if err != nil {
			c.logf("<Error> Application: %v", err)
			c.recordExit(exitCrash)
			break
		}
		c.program = started
		c.logf("<Information> Application: Ready for connections.")
	}
	return c.code, c.exited
}

// Terminate sends SIGTERM, which takes effect at the next Sync.
func (c *Container) Terminate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.signaled = true
}

// Kill sends SIGKILL.
func (c *Container) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.exited {
		c.recordExit(exitKilled)
	}
}

// State returns the current state. For a real server, it sends a request.
func (c *Container) State() State {
	c.mu.Lock()
	running, down := c.program, c.exited || c.terminating
	c.mu.Unlock()
	switch {
	case down:
		return Down
	case running == nil:
		return Loading
	}
	return running.state()
}

// Logs returns what the container has printed.
func (c *Container) Logs() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.program == nil {
		return c.log
	}
	return c.log + c.program.logs()
}

func (c *Container) recordExit(code int) {
	if c.program != nil {
		c.program.kill()
	}
	c.exited, c.code = true, code
}

func (c *Container) logf(format string, args ...any) {
	c.log += time.Now().UTC().Format("2006.01.02 15:04:05.000000 ") + fmt.Sprintf(format, args...) + "\n"
}
