// Package e2e runs the built plugin in a test environment. Tests that wait for real timers or real replicas are in
// package slow.
package e2e

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
