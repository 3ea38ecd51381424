package heal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	maxAttempts = 3
	// minBackoff is the minimum time between attempts, for a short --not-ready-for.
	minBackoff = 10 * time.Second
	// recoveryPeriod is how long a restarted host must stay healthy for its attempt count to reset.
	recoveryPeriod = time.Hour
	// attemptResetAge resets the count of the other repairs, whose faults have no known start time.
	attemptResetAge = 24 * time.Hour
	// attemptTTL is how long the record keeps an attempt count.
	attemptTTL = 30 * 24 * time.Hour
)

// formatAttemptsKey returns a key of record.Healing.Attempts.
func formatAttemptsKey(action Action, host string) string {
	return string(action) + "/" + cmp.Or(host, "*")
}

// getAttempts returns the earlier attempts at repair, or none if the present fault is a new one.
func getAttempts(installation *safety.Installation, healing record.Healing, repair Repair) record.Attempts {
	attempts := healing.Attempts[formatAttemptsKey(repair.Action, repair.Host)]
	recovered := installation.Now.Sub(attempts.LastTime) > attemptResetAge
	if _, h := installation.FindHost(repair.Host); repair.Action == Restart && h != nil {
		// Loading does not count as healthy time, or a host that loads slowly would be restarted without limit.
		faultSince := h.FaultSince()
		recovered = h.History.WasReady && faultSince.Sub(attempts.LastTime) > recoveryPeriod &&
			faultSince.Sub(h.History.LastLoadingTime) > recoveryPeriod
	}
	if recovered {
		return record.Attempts{}
	}
	return attempts
}

// CountAttempts returns the entries of healing.Attempts that count one more attempt at each of repairs.
// Finish and ForceDelete are not counted. It is pure.
func CountAttempts(
	installation *safety.Installation, healing record.Healing, repairs ...Repair,
) map[string]record.Attempts {
	counted := make(map[string]record.Attempts)
	for _, repair := range filterRepairs(repairs, ScaleUp, Restart, Recreate, Requeue) {
		counted[formatAttemptsKey(repair.Action, repair.Host)] = record.Attempts{
			Count:    getAttempts(installation, healing, repair).Count + 1,
			LastTime: installation.Now,
			Evidence: repair.Evidence,
		}
	}
	return counted
}

// mergeAttempts returns stored with added applied. To limit the record's size, it drops the entries
// older than attemptTTL, and keeps the evidence of only the newest maxHostsPerRun.
func mergeAttempts(stored, added map[string]record.Attempts, now time.Time) map[string]record.Attempts {
	merged := make(map[string]record.Attempts)
	maps.Copy(merged, stored)
	maps.DeleteFunc(merged, func(_ string, a record.Attempts) bool { return now.Sub(a.LastTime) >= attemptTTL })
	maps.Copy(merged, added)
	newestFirst := slices.SortedFunc(maps.Keys(merged), func(a, b string) int {
		return merged[b].LastTime.Compare(merged[a].LastTime)
	})
	for _, key := range newestFirst[min(len(merged), maxHostsPerRun):] {
		merged[key] = record.Attempts{Count: merged[key].Count, LastTime: merged[key].LastTime}
	}
	return merged
}

// SetSilence stores a copy of silence for each of hosts, or for the whole installation if hosts is empty.
// An EndTime in the past removes the silence. Both reset the attempt counts, since a person has intervened.
func SetSilence(ctx context.Context, store record.Store, hosts []string, silence record.Silence) error {
	return store.Modify(ctx, func(rec *record.Record) error {
		healing, now := &rec.Healing, store.Client.Now()
		if healing.Silences == nil {
			healing.Silences = make(map[string]record.Silence)
		}
		if len(hosts) == 0 {
			healing.Silences[""], healing.Attempts = silence, nil
		}
		for _, host := range hosts {
			silence.Host = host
			healing.Silences[host] = silence
			for _, action := range allActions {
				delete(healing.Attempts, formatAttemptsKey(action, host))
			}
		}
		maps.DeleteFunc(healing.Silences, func(_ string, s record.Silence) bool { return !s.EndTime.After(now) })
		return nil
	})
}
