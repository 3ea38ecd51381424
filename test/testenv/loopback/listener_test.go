package loopback

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestCloseFreesTheAddressOfAnInheritedSocket(t *testing.T) {
	first, err := Listen("127.0.0.1:0")
	assert.NoError(t, err)
	inherited, err := first.File()
	assert.NoError(t, err)
	defer inherited.Close()
	address := first.Addr().String()
	assert.NoError(t, first.Close())
	second, err := Listen(address)
	assert.NoError(t, err)
	second.Close()
}
