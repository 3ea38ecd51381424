//go:build slow

// Package slow holds the end-to-end tests that wait for real timers, run real replicas, or start a control plane of
// their own. `make test-slow` runs them.
package slow

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
