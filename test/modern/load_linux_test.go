package modern

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// acquireFileLease blocks every open(2) of path until release is called, or for the kernel's lease-break-time (45s).
func (e *engine) acquireFileLease(path string) (release func()) {
	e.Helper()
	file, err := os.Open(path)
	assert.NoError(e, err)
	_, _, errno := syscall.Syscall(syscall.SYS_FCNTL, file.Fd(), syscall.F_SETLEASE, syscall.F_WRLCK)
	if errno != 0 {
		e.Fatalf("lease %s: %v", path, errno)
	}
	release = func() { _ = file.Close() }
	e.Cleanup(release)
	return release
}

// startBlockedAttach reattaches the database db, and blocks the load of the table that owns part.
func (e *engine) startBlockedAttach(part string) (release func()) {
	e.Helper()
	e.mustQuery("DETACH DATABASE db SYNC")
	release = e.acquireFileLease(filepath.Join(part, "..", "format_version.txt"))
	go func() { _, _ = e.query("ATTACH DATABASE db") }() // the caller checks the result with a probe
	e.waitUntil("the load to stall", func() bool {
		return e.mustQuery("SELECT count() FROM system.asynchronous_loader WHERE status = 'PENDING' AND is_executing") != "0"
	})
	return release
}

func TestStalledLoadIsReportedAndProbeQueriesDoNotAccumulate(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	release := e.startBlockedAttach(e.createTableOnDisk("slow"))
	s := e.connectAs(documentedUser)
	result := e.probeServer(s)
	if result.PendingLoadJobs == 0 || result.Tables != nil {
		t.Errorf("actual %+v, expected PendingLoadJobs > 0 and no Tables", result)
	}

	// This query reads a system table that blocks during a load. Closing the connection does not cancel it.
	for range 4 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err := s.CountBrokenParts(ctx)
		cancel()
		if err == nil {
			t.Fatal("CountBrokenParts succeeded, expected a timeout")
		}
	}
	queryCount := e.mustQuery("SELECT count() FROM system.processes WHERE user = '" + documentedUser + "'")
	assert.Equal(t, "running probe queries", queryCount, "1")

	release()
	e.waitUntil("the load to end", func() bool { return len(e.probeServer(s).Tables.All()) == 1 })
}

func TestFailedLoadIsDistinguishedFromOneInProgress(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	slow := e.createTableOnDisk("slow")
	versionPath := filepath.Join(e.createTableOnDisk("bad"), "..", "format_version.txt")
	assert.NoError(t, os.WriteFile(versionPath, []byte("1 and more"), 0o600))
	// The jobs of a failed ATTACH are removed when it returns, so the blocked table keeps it running.
	e.startBlockedAttach(slow)
	s := e.connectAs(documentedUser)
	e.waitUntil("the failure", func() bool { return e.probeServer(s).LoadError != "" })
	assert.Contains(t, e.probeServer(s).LoadError, "db.bad")
}
