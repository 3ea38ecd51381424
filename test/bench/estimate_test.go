package bench

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"
)

// BenchmarkEstimate compares the estimate of a second restart with its duration, for uneven load times.
func BenchmarkEstimate(b *testing.B) {
	const s = time.Second
	env, _ := fleet{shards: [][]time.Duration{{4 * s, 20 * s}, {9 * s, 3 * s}, {3 * s, 6 * s}, {14 * s, 5 * s}}}.install(b)
	args := []string{"rollout", "restart", "events", "--yes", "--settle=2s", "-o=json"}
	env.NewPluginCommand(args...).ExpectExitCode(0)
	env.Oracle.ResetRestarts()
	result := env.NewPluginCommand(args...).ExpectExitCode(0)

	var plan struct{ EstimateSeconds float64 }
	env.RequireNoError(json.NewDecoder(strings.NewReader(result.Stdout)).Decode(&plan))
	relativeError := plan.EstimateSeconds/result.Duration.Seconds() - 1
	reportResult(b, result)
	b.ReportMetric(plan.EstimateSeconds, "estimate-s")
	b.ReportMetric(100*relativeError, "error-%")
	if math.Abs(relativeError) > 0.2 {
		b.Errorf("estimated %.0fs and took %s, expected a difference of at most 20%%", plan.EstimateSeconds, result.Duration)
	}
}
