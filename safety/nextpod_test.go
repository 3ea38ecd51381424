package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
)

func TestWaiverOfADataDirectoryCoversThoseBelowIt(t *testing.T) {
	newBuilder := func(scope string) *Builder {
		setDirectories := func(h *Host, _ time.Time) { h.DataDirectories = []string{"/data/disks/s3"} }
		return NewCHI(2).With("a", setDirectories).WithWaiver(CannotReturn, scope)
	}
	assertRule(t, CannotReturn, []ruleCase{
		{"its parent", newBuilder("/data/"), allowed},
		{"a prefix of its name", newBuilder("/data/disks/s"), expectDenied(Permanent, "/data/disks/s3 would be lost")},
	})
}
