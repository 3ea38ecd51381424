package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// RenderedChange is what a spec asks of the hosts, compared with their live objects.
type RenderedChange struct {
	// Hosts has every declared host that has a StatefulSet.
	Hosts map[string]RenderedHost
	// Differences are those other than images and resources.
	Differences []Difference
	IsPartial   bool // see record.SpecChange
	WritesFiles bool // a ConfigMap differs from the spec
}

// RenderedHost is one host's part of a RenderedChange.
type RenderedHost struct {
	safety.DesiredState
	// PreviousTemplateHash is that of the template which the host's pod runs.
	PreviousTemplateHash string
	// HasNewFiles is set if the host reads a changed configuration file only at start.
	HasNewFiles bool
}

// newSpecChange describes the change of a new rollout, before its hosts are added.
func newSpecChange(installation *safety.Installation, options *PlanOptions) record.SpecChange {
	change := record.SpecChange{
		SpecHash: options.Spec.Hash(), PreviousSpecHash: installation.Operator.SpecHash, HasManifest: options.HasManifest,
		IsPartial: options.Rendered.IsPartial, PreviousConfigurationTime: getUnfinishedConfigurationTime(installation, options),
	}
	for _, difference := range options.Rendered.Differences {
		change.Subjects = append(change.Subjects, difference.Subject)
	}
	if continuesLastChange(installation, options) {
		change.Subjects = append(change.Subjects, options.LastChange.SpecChange.Subjects...)
	}
	slices.Sort(change.Subjects)
	change.Subjects = slices.Compact(change.Subjects)
	if extraCount := len(change.Subjects) - maxRecordedSubjects; extraCount > 0 {
		change.Subjects = append(change.Subjects[:maxRecordedSubjects], fmt.Sprintf("%d more", extraCount))
	}
	return change
}

// maxRecordedSubjects bounds the size of the record's header, which every save writes.
const maxRecordedSubjects = 20

// continuesLastChange reports whether the last change left hosts behind, and the operator has not reconciled since.
func continuesLastChange(installation *safety.Installation, options *PlanOptions) bool {
	last, operator := options.LastChange, installation.Operator
	return last != nil && !hasReachedAllHosts(last) && (operator.Suspended || operator.HasUnreconciledGeneration) &&
		options.Spec.CompletedGeneration() <= last.Generation
}

func hasReachedAllHosts(rollout *record.Rollout) bool {
	return rollout.State == record.Done && rollout.SpecChange.OutdatedHostCount == 0
}

// getUnfinishedConfigurationTime returns when an earlier rollout published files that some hosts may not have read.
// It returns zero if there is no such rollout.
func getUnfinishedConfigurationTime(installation *safety.Installation, options *PlanOptions) time.Time {
	if !continuesLastChange(installation, options) {
		return time.Time{}
	}
	return getLatestConfigurationTime(options.LastChange, installation.Now)
}

// getLatestConfigurationTime returns when last, or a rollout that it continues, published files. It is zero if none did.
func getLatestConfigurationTime(last *record.Rollout, now time.Time) time.Time {
	switch change := last.SpecChange; {
	case change.Configuration == record.ConfigurationPublished:
		return change.ConfigurationTime
	case change.Configuration == record.ConfigurationPending && last.SuspendedOperator:
		return now // its process may have been killed after the write
	}
	return last.SpecChange.PreviousConfigurationTime
}

// newChangeEntry returns the entry that gives h its desired state, and false if h needs no restart for that.
func newChangeEntry(rollout *record.Rollout, h *safety.Host, options *PlanOptions) (record.Host, bool) {
	desired, isRendered := options.Rendered.Hosts[h.Name]
	if !isRendered || h.StatefulSet == nil {
		return record.Host{}, false
	}
	entry := newRestartEntry(h)
	entry.TemplateHash, entry.PreviousTemplateHash = desired.TemplateHash, desired.PreviousTemplateHash
	lacksEarlierFiles := h.Pod != nil && h.Pod.Predates(rollout.SpecChange.PreviousConfigurationTime)
	entry.NeedsConfiguration = (desired.HasNewFiles || lacksEarlierFiles) && !runsRevertedConfiguration(h, options)
	hasOutdatedPod := h.Pod != nil && !h.HasCurrentRevision() && h.StatefulSet.PreviousContainers == nil
	return entry, entry.NeedsConfiguration || hasOutdatedPod || desired.PreviousTemplateHash != desired.TemplateHash
}

// runsRevertedConfiguration reports whether the change reverts the last one, and the server of h started before that.
func runsRevertedConfiguration(h *safety.Host, options *PlanOptions) bool {
	last := options.LastChange
	if last == nil || h.Pod == nil || !last.SpecChange.PreviousConfigurationTime.IsZero() {
		return false
	}
	change, server := last.SpecChange, h.Pod.ServerContainer
	isRevert := options.Spec.Hash() == change.PreviousSpecHash && change.PreviousSpecHash != change.SpecHash
	return isRevert && h.Pod.CreationTime.Before(last.Started) && server.Running && server.StartedAt.Before(last.Started)
}

// addChangeEntry adds h to the rollout's hosts, unless it is already in its desired state.
func addChangeEntry(rollout *record.Rollout, h *safety.Host, options *PlanOptions) {
	entry, needsRestart := newChangeEntry(rollout, h, options)
	if !needsRestart {
		if rollout.Selection != "" || rollout.QuorumRecovery {
			rollout.Skipped = append(rollout.Skipped, h.Name)
		}
		return
	}
	change := record.Change{From: h.Containers(), To: options.Rendered.Hosts[h.Name].Containers}
	entry.ChangeIndex = internChange(rollout, change)
	rollout.Hosts = append(rollout.Hosts, entry)
}

// internChange returns the index of change in rollout.Changes, and adds it if it is new.
func internChange(rollout *record.Rollout, change record.Change) int {
	areEqual := func(a, b []safety.Container) bool {
		return safety.ContainersSatisfy(a, b) && safety.ContainersSatisfy(b, a)
	}
	for i, known := range rollout.Changes {
		if areEqual(known.From, change.From) && areEqual(known.To, change.To) {
			return i
		}
	}
	rollout.Changes = append(rollout.Changes, change)
	return len(rollout.Changes) - 1
}

// completeSpecChange sets the fields that depend on which hosts the rollout has.
func completeSpecChange(installation *safety.Installation, rollout *record.Rollout, options *PlanOptions) {
	change, rendered := &rollout.SpecChange, options.Rendered.Hosts
	change.TemplatesDigest = installation.DigestTemplates(func(h *safety.Host) string {
		return rendered[h.Name].TemplateHash
	})
	entries, outdatedCount := newProgress(rollout).entries, 0
	for _, h := range installation.Hosts() {
		if _, needsRestart := newChangeEntry(rollout, h, options); needsRestart && entries[h.Name] == nil {
			outdatedCount++
		}
	}
	if options.Resumed != nil { // published files no longer differ, so a recount would miss the hosts that lack them
		outdatedCount = max(outdatedCount, change.OutdatedHostCount)
	}
	change.OutdatedHostCount = outdatedCount

	switch {
	case change.Configuration == record.ConfigurationPublished && !options.Rendered.WritesFiles:
		return
	case change.Configuration != record.ConfigurationUnchanged || options.Rendered.hasNewFiles():
		change.Configuration = record.ConfigurationPending
	case !change.PreviousConfigurationTime.IsZero(): // a later time would outdate the hosts that have those files
		change.Configuration, change.ConfigurationTime = record.ConfigurationPublished, change.PreviousConfigurationTime
	}
}

func (c RenderedChange) hasNewFiles() bool {
	for _, h := range c.Hosts {
		if h.HasNewFiles {
			return true
		}
	}
	return false
}

// adoptSpec moves a resumed change to the present state of the custom resource, which must still declare it.
func adoptSpec(installation *safety.Installation, rollout *record.Rollout, options *PlanOptions) error {
	if hasResumedOperator(installation, rollout) {
		return nil
	}
	isFormatOne := rollout.SpecChange.SpecHash == "" // it rolled no files, so its finished hosts would lack them
	if !declaresChange(options.Spec, installation, rollout) || isFormatOne && options.Rendered.hasNewFiles() {
		return newRefusedError("the spec has changed since rollout %d began; "+
			"run `rollout abort %s`, then `rollout %[2]s` to create a new plan", rollout.Number, installation.Ref)
	}
	change := &rollout.SpecChange
	rollout.Generation, rollout.Edits, rollout.TaskID = installation.Generation, options.Edits, ""
	rollout.SuspendedOperator = installation.Operator.Suspended && len(options.Edits) == 0
	change.SpecHash, change.IsPartial = options.Spec.Hash(), options.Rendered.IsPartial
	change.IsManifestWritten = !options.HasManifest
	for i := range rollout.Hosts {
		entry := &rollout.Hosts[i]
		desired, isRendered := options.Rendered.Hosts[entry.Name]
		if isRendered && (entry.Phase != record.Verified || entry.TemplateHash == "") {
			entry.TemplateHash = desired.TemplateHash
		}
		if isRendered && entry.Phase == record.Pending {
			entry.PreviousTemplateHash = desired.PreviousTemplateHash
		}
	}
	completeSpecChange(installation, rollout, options)
	return nil
}
