package record

import (
	"strconv"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestFullAuditLogKeepsItsFirstAndLatestEntries(t *testing.T) {
	var log AuditLog
	for i := range 150 {
		log = log.Append(AuditEntry{Action: ActionResume, Reason: strconv.Itoa(i)})
	}
	assert.Equal(t, "length", len(log), maxAuditEntries)
	assert.Equal(t, "second action", log[1].Action, ActionOmit)
	assert.Equal(t, "reasons", []string{log[0].Reason, log[2].Reason, log[99].Reason}, []string{"0", "52", "149"})
}

func TestAuditEntryListsChangedSettingsWithoutTheCheckQuery(t *testing.T) {
	r := &Rollout{Kind: Restart, Settings: DefaultSettings()}
	assert.Empty(t, "default flags", r.NewAuditEntry(ActionStart, "ann", fixtureTime).Flags)
	r.Settings.MaxLag, r.Settings.CheckSQL, r.Settings.Until = time.Hour, "SELECT 'password'", fixtureTime
	assert.Equal(t, "flags", r.NewAuditEntry(ActionStart, "ann", fixtureTime).Flags,
		[]string{"--max-lag=1h0m0s", "--check-sql=...", "--until=2027-01-02T12:00:00Z"})
}
