package rollout

import (
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// requeueOutdatedHosts makes the finished hosts of a resumed restart pending again, if the configuration has changed
// since they were restarted. A record of an earlier release has no hash, and keeps its progress.
func requeueOutdatedHosts(installation *safety.Installation, rollout *record.Rollout, configurationHash string) error {
	if rollout.Kind != record.Restart || rollout.ConfigurationHash == "" || configurationHash == "" ||
		rollout.ConfigurationHash == configurationHash {
		return nil
	}
	for i := range rollout.Hosts {
		entry := &rollout.Hosts[i]
		_, h := installation.FindHost(entry.Name)
		if entry.Phase == record.Pending || h == nil || h.Pod == nil {
			continue // its next pod reads the new configuration
		}
		if entry.Phase == record.Verified {
			*entry = record.Host{Name: entry.Name, PodUID: h.Pod.UID}
		} else if h.Pod.UID != entry.PodUID { // a reset would discard the baseline that its verification needs
			return newRefusedError("the configuration has changed since %s was restarted, and that restart is not verified; "+
				"run `rollout abort %s`, then `rollout restart %[2]s`", entry.Name, installation.Ref)
		}
	}
	rollout.ConfigurationHash = configurationHash
	rollout.Soaked, rollout.Canary = false, ""
	return nil
}
