// Package bench measures the plugin binary in the test environment. See docs/performance.md.
package bench

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
