package process

import "syscall"

// newChildAttributes makes the kernel kill the child when the parent exits. The child gets its own process group, so
// that Ctrl-C signals only the parent.
func newChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
