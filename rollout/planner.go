package rollout

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxDefaultUnavailable caps the default of --max-unavailable, which is half the shards.
const maxDefaultUnavailable = 16

// BuildPlan is the half of planning that needs the probe results. It returns nil if there is nothing to do.
func BuildPlan(installation *safety.Installation, options PlanOptions) (*Plan, error) {
	if options.Resumed != nil {
		if err := requeueOutdatedHosts(installation, options.Resumed, options.ConfigurationHash); err != nil {
			return nil, err
		}
		if err := prepareResume(installation, &options); err != nil {
			return nil, err
		}
		return newPlan(installation, options.Resumed, &options), nil
	}
	rollout, err := newRollout(installation, options)
	if rollout == nil || err != nil {
		return nil, err
	}
	rollout.ScopeDigest = digestScope(installation, rollout, &options)
	return newPlan(installation, rollout, &options), nil
}

// newRollout selects the hosts that need a restart. It returns nil if there is nothing to do.
func newRollout(installation *safety.Installation, options PlanOptions) (*record.Rollout, error) {
	hosts, err := options.Selector.SelectHosts(installation)
	switch {
	case err != nil:
		return nil, err
	case len(hosts) == 0 && (options.Kind == record.Restart || options.Selector.IsShared):
		options.Selector.StartedBefore = "" // a host that restarted unhealthy has also started since then
		recent, err := options.Selector.SelectHosts(installation)
		return nil, cmp.Or(err, checkSkippedHosts(installation, recent, "no selected host is old enough"))
	case len(hosts) == 0:
		return nil, NewUsageError("no host of %s matches %s", installation.Ref, options.Selector)
	}
	operator := installation.Operator
	rollout := &record.Rollout{
		Number: options.Number, Kind: options.Kind, State: record.Running, Started: installation.Now,
		Selection: options.Selector.String(), Generation: installation.Generation, OperatorVersion: operator.Version,
		Edits: options.Edits, UndoTemplates: options.UndoTemplates, ConfigurationHash: options.ConfigurationHash,
		DrainedNodes: options.Selector.DrainedNodes,
	}
	if down := findMembersToRecover(installation, hosts, options.Settings.Policy); len(down) > 0 {
		rollout.QuorumRecovery, hosts = true, down
	}
	if options.Kind == record.Restart {
		for _, h := range hosts {
			rollout.Hosts = append(rollout.Hosts, newRestartEntry(h))
		}
		return rollout, applySettings(installation, rollout, options.Settings)
	}

	rollout.SpecChange, rollout.CancelsReconcile = newSpecChange(installation, &options), operator.IsReconcileCancelable
	for _, h := range hosts {
		addChangeEntry(rollout, h, &options)
	}
	completeSpecChange(installation, rollout, &options)
	needsReconcile := operator.SuspendedByPlugin || operator.Status == safety.Aborted && !operator.Suspended
	needsSuppression := operator.Suspended && operator.Suppression != safety.SuppressionInUse &&
		rollout.SpecChange.OutdatedHostCount == 0 && options.Spec.NeedsSuppression(!options.Rendered.IsPartial)
	hasEdit := len(rollout.Edits) > 0 || options.HasManifest
	if len(rollout.Hosts) == 0 && !hasEdit && !needsReconcile && !needsSuppression {
		return nil, checkSkippedHosts(installation, hosts, "no selected host lacks a change")
	}
	return rollout, applySettings(installation, rollout, options.Settings)
}

// findMembersToRecover returns the members among hosts that are down, if their ensemble has provably
// lost its quorum. A member that could not be probed leaves the quorum unknown, so it proves nothing.
func findMembersToRecover(
	installation *safety.Installation, hosts []*safety.Host, policy safety.Policy,
) []*safety.Host {
	if quorum := installation.Quorum(); quorum.Status != safety.Denied || quorum.Conflict {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(hosts), func(h *safety.Host) bool {
		return !h.IsMember || !policy.IsDown(h, installation.Now) || h.ProbeSucceeded()
	})
}

func newRestartEntry(h *safety.Host) record.Host {
	entry := record.Host{Name: h.Name}
	if h.Pod != nil {
		entry.PodUID = h.Pod.UID
	}
	return entry
}

// checkSkippedHosts prevents exit code 0 for a command with nothing to do while one of hosts is unhealthy.
func checkSkippedHosts(installation *safety.Installation, hosts []*safety.Host, skipReason string) error {
	for _, h := range hosts {
		if result := installation.CheckHostComplete(h); !result.IsPermitted() {
			return newRefusedError("%s, but %s; %s", skipReason, result.Evidence, installation.FormatDescribeFix(h.Name))
		}
	}
	return nil
}

// prepareResume makes a recorded rollout ready to run again. It fails if the spec no longer declares its change.
func prepareResume(installation *safety.Installation, options *PlanOptions) error {
	rollout, settings := options.Resumed, options.Settings
	for i := range rollout.Hosts {
		switch entry := &rollout.Hosts[i]; {
		case entry.Phase == record.Failed && entry.Reverted: // the image may exist by now
			*entry = record.Host{Name: entry.Name, ChangeIndex: entry.ChangeIndex, NeedsConfiguration: entry.NeedsConfiguration}
		case entry.Phase == record.Failed: // it is verified again, and not restarted again
			entry.Phase, entry.Message, entry.Ended = record.Stopping, "", time.Time{}
			if !entry.WasDown { // it becomes the canary, or each resume would spread a bad change further
				settings.PauseAfterCanary = settings.PauseAfterCanary && !rollout.Soaked
				rollout.Soaked, rollout.Canary = false, ""
			}
		}
	}
	if rollout.Kind == record.Restart {
		rollout.Generation = installation.Generation
	} else if err := adoptSpec(installation, rollout, options); err != nil {
		return err
	}
	if rollout.ScopeDigest == "" { // format 1
		rollout.ScopeDigest = computeDigest(installation.UID, rollout.Number)
	}
	rollout.StopReason = ""
	rollout.State, rollout.Reason, rollout.Ended, rollout.Waits = record.Running, "", time.Time{}, nil
	return applySettings(installation, rollout, settings)
}

// applySettings validates settings against the installation, and stores them in the rollout.
func applySettings(installation *safety.Installation, rollout *record.Rollout, settings record.Settings) error {
	shardCount := len(installation.Shards)
	defaultLimit := intstr.FromInt32(int32(min(shardCount/2, maxDefaultUnavailable)))
	limit, err := intstr.GetScaledValueFromIntOrPercent(cmp.Or(settings.MaxUnavailable, &defaultLimit), shardCount, false)
	if err != nil {
		return NewUsageError("--max-unavailable: %w", err)
	}
	rollout.Settings, rollout.MaxUnavailable = settings, max(1, min(limit, shardCount))
	if rollout.QuorumRecovery {
		rollout.MaxUnavailable = len(rollout.Hosts)
	}
	for _, waiver := range settings.Waivers {
		if !hasWaiverScope(installation, waiver) {
			return NewUsageError("--waive %s: %s has no such host or table; write a table as database.table",
				waiver, installation.Ref)
		}
	}
	return nil
}

// hasWaiverScope reports whether waiver can apply to installation.
func hasWaiverScope(installation *safety.Installation, waiver safety.Waiver) bool {
	_, h := installation.FindHost(waiver.Scope)
	isNextPodScope := waiver.Rule == safety.CannotReturn &&
		(path.IsAbs(waiver.Scope) || waiver.Scope == safety.AdmissionScope)
	return waiver.Scope == "" || h != nil || isNextPodScope || mayHaveTable(installation, waiver.Scope)
}

// mayHaveTable reports whether some host has the table or database, or has not been probed and could have it.
func mayHaveTable(installation *safety.Installation, name string) bool {
	hasUnprobedHost := false
	for _, h := range installation.Hosts() {
		if h.ProbeResult == nil || h.ProbeResult.Tables == nil {
			hasUnprobedHost = true
		} else if h.ProbeResult.HasScope(name) {
			return true
		}
	}
	return hasUnprobedHost && strings.Contains(name, ".")
}
