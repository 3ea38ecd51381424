package host

import "slices"

// Phase is one step of a host's restart. The names are shown to users.
type Phase string

// The phases, in the order of a restart that succeeds, and then the others.
const (
	CheckingPreconditions   Phase = "CheckingPreconditions"
	RecheckingPeerSync      Phase = "RecheckingPeerSync"
	ExcludingFromServices   Phase = "ExcludingFromServices"
	CapturingFirstWatermark Phase = "CapturingFirstWatermark"
	WaitingForFirstSync     Phase = "WaitingForFirstSync"
	StoppingListeners       Phase = "StoppingListeners"
	DrainingQueries         Phase = "DrainingQueries"
	Flushing                Phase = "Flushing"
	WaitingForWriters       Phase = "WaitingForWriters"
	CapturingWatermark      Phase = "CapturingWatermark"
	WaitingForPeerSync      Phase = "WaitingForPeerSync"
	TransferringLeadership  Phase = "TransferringLeadership"
	WaitingForNewLeader     Phase = "WaitingForNewLeader"
	CapturingBaseline       Phase = "CapturingBaseline"
	RecordingStop           Phase = "RecordingStop"
	StagingTemplate         Phase = "StagingTemplate"
	WaitingForIdle          Phase = "WaitingForIdle"
	Deleting                Phase = "Deleting"

	Terminating        Phase = "Terminating"
	TerminationBlocked Phase = "TerminationBlocked"
	ForceDeleting      Phase = "ForceDeleting"
	Loading            Phase = "Loading"
	WaitingForHealth   Phase = "WaitingForHealth"

	VerifyingBaseline       Phase = "VerifyingBaseline"
	WaitingForZxid          Phase = "WaitingForZxid"
	CapturingShardWatermark Phase = "CapturingShardWatermark"
	WaitingForShardSync     Phase = "WaitingForShardSync"
	RunningCheckQuery       Phase = "RunningCheckQuery"
	RemovingOverrides       Phase = "RemovingOverrides"

	Canceling       Phase = "Canceling"
	ResolvingDelete Phase = "ResolvingDelete"
	CleaningUp      Phase = "CleaningUp"
	Releasing       Phase = "Releasing"

	// Verified, Failed, Deferred and Released are final.
	Verified Phase = "Verified"
	Failed   Phase = "Failed"
	// Deferred returns the host to the scheduler with its old pod and no override.
	Deferred Phase = "Deferred"
	// Released leaves the host as it is, for a later run.
	Released Phase = "Released"
)

// event is the outcome of a step, a guard or a timeout. It selects a transition.
type event string

const (
	noEvent            event = ""
	completed          event = "completed"
	skipped            event = "skipped"
	hostDown           event = "host is down"
	listenersStoppable event = "listeners can be stopped"
	writesPending      event = "writes pending"
	canceled           event = "canceled"
	timedOut           event = "timed out"
	podDeleted         event = "pod deleted"
	terminationBlocked event = "stop unconfirmed"
	forceDeletable     event = "stop confirmed"
	loading            event = "loading"
	unhealthy          event = "unhealthy"
	healthy            event = "healthy"
	retried            event = "retried"
	trafficRestored    event = "traffic restored"
	verified           event = "verified"
	reverted           event = "reverted"
	failed             event = "failed"
	interrupted        event = "interrupted"
	released           event = "released"
)

// transitions maps an event to the next phase.
type transitions map[event]Phase

// stage is a group of phases that share a guard and a set of transitions.
type stage string

const (
	precheck     stage = "precheck"     // nothing has been modified
	draining     stage = "draining"     // the host is out of its Services
	stopping     stage = "stopping"     // the record says Stopping, and the delete may have been sent
	startup      stage = "startup"      // the old pod is terminating or gone
	verification stage = "verification" // the new pod is healthy
	rollback     stage = "rollback"     // overrides are being removed from a host that was not verified
)

type stageSpec struct {
	name stage
	// guard runs before every step, also while a read is pending, and can preempt it.
	guard func(*machine) event
	next  transitions
}

// phaseSpec is one row of the transition table.
type phaseSpec struct {
	phase Phase
	// step is called repeatedly until it returns an event, so it must be idempotent.
	step    func(*machine) event
	timeout timeout
	next    transitions // takes precedence over the stage's
}

// table is a host's whole life cycle. It is set in init, because the steps refer to it.
var table = map[Phase]*row{}

type row struct {
	phaseSpec
	stage stageSpec
	index int
}

func init() {
	type m = *machine
	type to = transitions
	addStage := func(stage stageSpec, phases []phaseSpec) {
		for _, spec := range phases {
			table[spec.phase] = &row{spec, stage, len(table)}
		}
	}
	beforeDelete := to{canceled: Canceling, timedOut: Canceling, podDeleted: Terminating}

	addStage(stageSpec{precheck, m.guardBeforeDelete, beforeDelete}, []phaseSpec{
		{CheckingPreconditions, m.checkPreconditions, stepTimeout, to{completed: RecheckingPeerSync, hostDown: CapturingBaseline}},
		{RecheckingPeerSync, m.recheckPeerSync, stepTimeout, to{completed: ExcludingFromServices}},
	})
	addStage(stageSpec{draining, m.guardBeforeDelete, beforeDelete}, []phaseSpec{
		{ExcludingFromServices, m.excludeFromServices, stepTimeout, to{
			completed: DrainingQueries, listenersStoppable: CapturingFirstWatermark,
		}},
		{CapturingFirstWatermark, m.captureWatermark, stepTimeout, to{
			completed: WaitingForFirstSync, skipped: StoppingListeners,
		}},
		{WaitingForFirstSync, m.waitForPeerSync, peerSyncTimeout, to{completed: StoppingListeners}},
		{StoppingListeners, m.stopListeners, stepTimeout, to{completed: DrainingQueries}},
		{DrainingQueries, m.waitForQueries, drainTimeout, to{completed: Flushing, skipped: TransferringLeadership}},
		{Flushing, m.flushPendingWrites, drainTimeout, to{completed: WaitingForWriters}},
		{WaitingForWriters, m.waitForWriters, writersTimeout, to{completed: CapturingWatermark, writesPending: Flushing}},
		{CapturingWatermark, m.captureWatermark, stepTimeout, to{completed: WaitingForPeerSync, skipped: TransferringLeadership}},
		{WaitingForPeerSync, m.waitForPeerSync, peerSyncTimeout, to{completed: TransferringLeadership}},
		{TransferringLeadership, m.transferLeadership, stepTimeout, to{completed: WaitingForNewLeader, skipped: CapturingBaseline}},
		{WaitingForNewLeader, m.waitForNewLeader, electionTimeout, to{completed: CapturingBaseline}},
		{CapturingBaseline, m.captureBaseline, stepTimeout, to{completed: RecordingStop}},
	})
	addStage(stageSpec{stopping, m.guardBeforeDelete, beforeDelete}, []phaseSpec{
		{RecordingStop, m.waitForRecord, stepTimeout, to{completed: StagingTemplate}},
		{StagingTemplate, m.stageTemplate, stagingTimeout, to{completed: WaitingForIdle}},
		{WaitingForIdle, m.waitForIdle, drainTimeout, to{completed: Deleting}},
		{Deleting, m.deletePod, stepTimeout, nil},
	})
	addStage(stageSpec{startup, m.guardAfterDelete, to{
		podDeleted: Terminating, terminationBlocked: TerminationBlocked, forceDeletable: ForceDeleting,
		loading: Loading, unhealthy: WaitingForHealth, healthy: VerifyingBaseline, skipped: RemovingOverrides,
		canceled: Canceling, reverted: RecordingStop, failed: Failed,
		timedOut: Releasing, interrupted: Releasing, released: Released,
	}}, []phaseSpec{
		{Terminating, m.waitForPod, terminationTimeout, nil},
		{TerminationBlocked, m.waitForPod, schedulerTimeout, nil},
		{ForceDeleting, m.forceDeletePod, stepTimeout, nil},
		{Loading, m.waitForPod, noTimeout, nil},
		{WaitingForHealth, m.waitForPod, progressDeadline, nil},
	})
	addStage(stageSpec{verification, m.guardAfterDelete, to{
		unhealthy: WaitingForHealth, retried: VerifyingBaseline,
		verified: Verified, failed: Failed, timedOut: Releasing, interrupted: Releasing, released: Released,
	}}, []phaseSpec{
		{VerifyingBaseline, m.verifyBaseline, progressDeadline, to{completed: WaitingForZxid, skipped: RemovingOverrides}},
		{WaitingForZxid, m.waitForZxid, progressDeadline, to{completed: CapturingShardWatermark}},
		{CapturingShardWatermark, m.captureShardWatermark, progressDeadline, to{completed: WaitingForShardSync, skipped: RunningCheckQuery}},
		{WaitingForShardSync, m.waitForShardSync, progressDeadline, to{completed: RunningCheckQuery}},
		{RunningCheckQuery, m.runCheckQuery, progressDeadline, to{completed: RemovingOverrides}},
		{RemovingOverrides, m.removeOverrides, stepTimeout, to{trafficRestored: CapturingShardWatermark}},
	})
	addStage(stageSpec{rollback, m.guardRollback, to{timedOut: Released, interrupted: Released}}, []phaseSpec{
		{Canceling, m.includeInServices, stepTimeout, to{completed: ResolvingDelete, skipped: Deferred}},
		{ResolvingDelete, m.resolveDeleteOutcome, stepTimeout, to{completed: Deferred, podDeleted: Terminating}},
		{Releasing, m.restoreTraffic, stepTimeout, to{completed: Released}},
		{CleaningUp, m.cleanUpOverrides, stepTimeout, to{completed: Released}},
	})
}

func (p Phase) isIn(stages ...stage) bool {
	return !p.IsFinal() && slices.Contains(stages, table[p].stage.name)
}

// IsFinal reports whether the phase has no transition.
func (p Phase) IsFinal() bool { return table[p] == nil }

// IsPrecheck reports whether the host has not been modified yet.
func (p Phase) IsPrecheck() bool { return p.isIn(precheck) }

// PrecedesRecording reports whether the host will soon need a write of the record.
func (p Phase) PrecedesRecording() bool { return p.isIn(precheck, draining) }

// IsAfterDelete reports whether the old pod is terminating or gone.
func (p Phase) IsAfterDelete() bool { return p.isIn(startup, verification) }
