package plugin

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestWindowEndIsATimeTheNearestClockTimeOrADuration(t *testing.T) {
	now := time.Date(2027, 1, 9, 22, 5, 0, 0, time.FixedZone("", 3600))
	for text, expected := range map[string]string{
		"2027-01-10t06:00:00z": "2027-01-10T06:00:00Z",
		"2027-01-10 06:00":     "2027-01-10T05:00:00Z",
		" 2H ":                 "2027-01-09T23:05:00Z",
		"6:00":                 "2027-01-10T05:00:00Z",
		"23:00":                "2027-01-09T22:00:00Z",
		"22:00":                "2027-01-09T21:00:00Z", // the window has ended, and does not move to the next day
	} {
		end, err := parseWindowEnd(text, now)
		assert.NoError(t, err)
		assert.Equal(t, text, end.UTC().Format(time.RFC3339), expected)
	}
}
