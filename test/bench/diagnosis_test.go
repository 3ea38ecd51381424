package bench

import (
	"fmt"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func BenchmarkDiagnosis(b *testing.B) {
	env, chi := fleet{shards: newUniformShards(129, 3, stopDuration)}.install(b)
	b.Run("sql", func(b *testing.B) { measureCommand(b, env, "sql", "events", "-q", "SELECT 1") })
	b.Run("describe", func(b *testing.B) { measureCommand(b, env, "describe", chi.Host(64, 1)) })
}

func BenchmarkSQLRows(b *testing.B) {
	env := testenv.New(b, testenv.WithMemorySampling())
	env.Install(operator.NewCHI("events", 1, 1))
	for _, rowCount := range []int{10_000, 10_000_000} {
		b.Run(fmt.Sprint(rowCount), func(b *testing.B) {
			query := fmt.Sprint("SELECT number, toString(number) FROM system.numbers LIMIT ", rowCount)
			command := env.NewPluginCommand("sql", "events", "-q", query)
			// The shell discards the rows, which the test environment would otherwise keep in memory.
			command.Path, command.Args = "/bin/sh", append([]string{"sh", "-c", `exec "$0" "$@" >/dev/null`}, command.Args...)
			reportResult(b, command.ExpectExitCode(0))
		})
	}
}
