//go:build !linux

package process

import "syscall"

// newChildAttributes lets the module compile on every platform. The test environment runs only on Linux.
func newChildAttributes() *syscall.SysProcAttr { return nil }
