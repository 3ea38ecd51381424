package modern

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestFullDiskIsDetectedWithTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	// A reserve above the disk's size leaves the server no space, without filling the disk.
	const reserveAllSpace = `<storage_configuration><disks><default>
		<keep_free_space_bytes>1000000000000000</keep_free_space_bytes>
	</default></disks></storage_configuration>`
	for settings, expected := range map[string]bool{"": false, reserveAllSpace: true} {
		e := startEngine(t, settings)
		result := e.probeServer(e.connectAs(documentedUser))
		assert.Equal(t, "error", result.Error, "")
		assert.Equal(t, "DiskFull", result.DiskFull, expected)
	}
}
