package nodedrain

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// snapshotInterval separates two inspections of the snapshot, which send no request.
	snapshotInterval = time.Second
	// retryBackoff follows an attempt that left a host on its node. The healer's repairs can take the lock meanwhile.
	retryBackoff = 30 * time.Second
	// blockedTimeout is below the default of --blocked-timeout, because a blocked drain holds that lock.
	blockedTimeout = 2 * time.Minute
	// monitorKey is the record.Sequence key of the rollouts that a Monitor starts. It resumes no others.
	monitorKey = "drain-cordoned"
)

// Monitor moves the hosts off the nodes that someone else has cordoned or tainted for removal.
type Monitor struct {
	Client   *kube.Client
	Observer *observe.Observer // started with Options.Watch and Options.IncludeRuleInputs
	// ObserverOptions and Override configure each drain, which has its own watches.
	ObserverOptions observe.Options
	Override        func(*record.Settings)
	DryRun          bool
	Log             *slog.Logger

	states map[string]*installationState // by UID
}

type installationState struct {
	record          *record.Record // without its history
	resourceVersion string         // of record
	notBefore       time.Time
	lastWarnings    []string
}

// Run drains one installation at a time, until ctx is canceled.
func (m *Monitor) Run(ctx context.Context) {
	for kube.Sleep(ctx, snapshotInterval) {
		snapshot := m.Observer.Snapshot()
		if snapshot.Stale != "" {
			continue
		}
		if err := m.refreshStates(ctx, snapshot); err != nil {
			m.Log.Warn("not draining", "evidence", kube.FormatCause(err))
			kube.Sleep(ctx, retryBackoff)
		} else if installation := m.selectInstallation(snapshot); installation != nil {
			m.reconcileInstallation(ctx, installation)
		}
	}
}

// refreshStates reads each record that has changed.
func (m *Monitor) refreshStates(ctx context.Context, snapshot *safety.Snapshot) error {
	states := make(map[string]*installationState, len(snapshot.Installations))
	for _, installation := range snapshot.Installations {
		state := m.states[installation.UID]
		if state == nil {
			state = &installationState{record: new(record.Record)}
		}
		states[installation.UID] = state
		resourceVersion, _ := m.Observer.RecordMetadata(installation.Ref)
		if resourceVersion == state.resourceVersion {
			continue
		}
		stored, err := record.Store{Client: m.Client, Ref: installation.Ref}.Load(ctx)
		if kube.IsFatal(err) {
			stored = new(record.Record) // a drain of this installation reports the error
		} else if err != nil {
			return err
		}
		stored.History = nil // which is large, and not needed
		state.record, state.resourceVersion = stored, resourceVersion
	}
	m.states = states
	return nil
}

// selectInstallation returns the next installation to drain, or nil. An unfinished drain excludes all others,
// because the host that it has moved may be unschedulable.
func (m *Monitor) selectInstallation(snapshot *safety.Snapshot) *safety.Installation {
	candidates := slices.DeleteFunc(slices.Clone(snapshot.Installations), func(installation *safety.Installation) bool {
		return !hasUnfinishedDrain(m.states[installation.UID].record)
	})
	if len(candidates) == 0 {
		candidates = slices.DeleteFunc(slices.Clone(snapshot.Installations), func(installation *safety.Installation) bool {
			return len(listLeavingHosts(installation)) == 0
		})
	}
	for _, installation := range candidates {
		if !snapshot.Now.Before(m.states[installation.UID].notBefore) {
			return installation
		}
	}
	return nil
}

// hasUnfinishedDrain reports whether the current rollout is a Monitor's, and no user has paused it.
func hasUnfinishedDrain(stored *record.Record) bool {
	return stored.Current.IsResumable() && stored.Current.Sequence.Key == monitorKey &&
		stored.StopRequest.Runner != stored.Runner
}

func listLeavingHosts(installation *safety.Installation) []*safety.Host {
	var hosts []*safety.Host
	for _, h := range installation.Hosts() {
		if h.Pod != nil && !h.Pod.IsTerminating() && h.StatefulSet != nil && h.Node.IsDraining() {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// reconcileInstallation makes one attempt, and logs each warning that the previous attempt did not have.
func (m *Monitor) reconcileInstallation(ctx context.Context, installation *safety.Installation) {
	state := m.states[installation.UID]
	log := m.Log.With("namespace", installation.Namespace, "installation", installation.String())
	var (
		warnings []string
		err      error
	)
	if hasUnfinishedDrain(state.record) {
		err = m.finishDrain(ctx, installation, state.record, log)
	} else {
		var selector rollout.Selector
		selector, warnings = m.selectHosts(ctx, installation, state.record.Healing)
		if len(selector.Hosts) > 0 {
			err = m.runDrain(ctx, installation.Ref, rollout.Request{Kind: record.Restart, Selector: selector}, log)
		}
	}
	if err != nil && ctx.Err() == nil {
		warnings = append(warnings, err.Error())
	}
	for _, warning := range warnings {
		if !slices.Contains(state.lastWarnings, warning) {
			log.Warn("not draining", "evidence", warning)
		}
	}
	state.lastWarnings = warnings
	if len(warnings) > 0 {
		state.notBefore = m.Client.Now().Add(retryBackoff)
	}
}

// selectHosts returns the hosts that can leave their nodes, and a warning for each that cannot.
func (m *Monitor) selectHosts(
	ctx context.Context, installation *safety.Installation, healing record.Healing,
) (selector rollout.Selector, warnings []string) {
	for _, h := range listLeavingHosts(installation) {
		if silence, isSilenced := healing.FindSilence(h.Name, installation.Now); isSilenced {
			warnings = append(warnings, fmt.Sprintf("%s stays on node %s: %s", h.Name, h.Pod.Node, silence))
			continue
		}
		mobility := m.Observer.ReadMobility(ctx, installation.Namespace, h, []string{h.Pod.Node})
		if result := safety.CheckUnattendedMove(h, mobility); !result.IsPermitted() {
			warnings = append(warnings, result.DescribeBlock(h.Name))
			continue
		}
		selector.Hosts = append(selector.Hosts, h.Name)
		if !slices.Contains(selector.DrainedNodes, h.Pod.Node) {
			selector.DrainedNodes = append(selector.DrainedNodes, h.Pod.Node)
		}
	}
	return selector, warnings
}

// finishDrain resumes a drain until each host that it has stopped is verified. Otherwise it aborts the drain,
// whose remaining hosts may no longer have to move, so that the next one selects them again.
func (m *Monitor) finishDrain(
	ctx context.Context, installation *safety.Installation, stored *record.Record, log *slog.Logger,
) error {
	if silence, isSilenced := stored.Healing.FindSilence("", installation.Now); isSilenced {
		return fmt.Errorf("restart %d is not resumed: %s", stored.Current.Number, silence)
	}
	isUnverified := func(h record.Host) bool { return h.Phase == record.Stopping || h.Phase == record.Failed }
	if m.DryRun || slices.ContainsFunc(stored.Current.Hosts, isUnverified) {
		return m.runDrain(ctx, installation.Ref, rollout.Request{}, log)
	}
	sequence, err := m.openSequence(ctx, installation.Ref, rollout.Request{}, log)
	if err != nil {
		return err
	}
	defer sequence.Close()
	session := sequence.Entries[0].Session
	if err := session.Lock(ctx); err != nil || !hasUnfinishedDrain(session.Record) {
		return err
	}
	if slices.ContainsFunc(session.Record.Current.Hosts, isUnverified) {
		return nil // stored was outdated
	}
	return session.AbortRollout(ctx, func(*rollout.Run) {})
}

func (m *Monitor) openSequence(
	ctx context.Context, ref safety.Ref, request rollout.Request, log *slog.Logger,
) (*rollout.Sequence, error) {
	request.DryRun = m.DryRun
	request.Override = func(settings *record.Settings) {
		m.Override(settings)
		settings.BlockedTimeout = blockedTimeout
	}
	return rollout.OpenSequence(ctx, m.Client, rollout.SequenceOptions{
		Entries: []*rollout.SequenceEntry{{Ref: ref, Request: request}}, Observer: m.ObserverOptions,
		Report: func(e rollout.Event) {
			log.Info("draining", "reason", string(e.Reason), "host", e.Host, "evidence", e.Message)
		},
	})
}

// runDrain plans and executes request. A request without a Kind resumes the Monitor's own drain.
func (m *Monitor) runDrain(ctx context.Context, ref safety.Ref, request rollout.Request, log *slog.Logger) error {
	sequence, err := m.openSequence(ctx, ref, request, log)
	if err != nil {
		return err
	}
	defer sequence.Close()
	entry := sequence.Entries[0]
	stored := entry.Session.Record
	if request.Kind == "" && !hasUnfinishedDrain(stored) {
		return nil
	}
	if request.Kind != "" && stored.Current.IsResumable() {
		return fmt.Errorf("%s %d is unfinished", stored.Current.Kind, stored.Current.Number)
	}
	if err := sequence.CreatePlans(ctx); err != nil || entry.Plan == nil {
		return err
	}
	if err := sequence.CheckPlans(); err != nil {
		return err
	}
	if err := entry.Plan.CheckHolds(); err != nil { // waiting for a hold would keep the healer from repairing its cause
		return err
	}
	if m.DryRun {
		return fmt.Errorf("--dry-run is set, and would run: %s", entry.Plan.Rollout.Selection)
	}
	entry.Plan.Rollout.Sequence = record.Sequence{Key: monitorKey, Started: m.Client.Now()}
	return sequence.ExecutePlans(ctx, func(*rollout.SequenceEntry) {}, func(*rollout.Run) {})
}
