// Package heal selects repairs for sustained failures, and executes them with a rollout's rules and steps.
package heal

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Action is a kind of repair.
type Action string

// The actions, each with the fault that it repairs.
const (
	ScaleUp     Action = "scale-up"     // a StatefulSet that has been at zero replicas for --not-ready-for
	Finish      Action = "finish"       // overrides left by a run that ended
	ForceDelete Action = "force-delete" // an overdue pod whose stop is confirmed
	Restart     Action = "restart"      // a host that has been Sick or read-only for --not-ready-for
	Recreate    Action = "recreate"     // a missing StatefulSet, Service or ConfigMap, which the operator creates
	Requeue     Action = "requeue"      // a reconcile that stalled, or that an API error aborted
	// RemoveSuppression removes a restart suppression that no reconcile of the plugin will use.
	RemoveSuppression Action = "remove-suppression"
	// RemoveAnnotation removes the annotation of an exclusion whose ready label someone else has since written.
	RemoveAnnotation Action = "remove-annotation"
)

var allActions = []Action{ScaleUp, Finish, ForceDelete, Restart, Recreate, Requeue, RemoveSuppression, RemoveAnnotation}

// Repair is an action that is due. Host is empty if it applies to the whole installation.
type Repair struct {
	Action   Action
	Host     string
	Evidence string
}

// hasSameActionAndHost ignores Evidence, which changes between diagnoses.
func (r Repair) hasSameActionAndHost(other Repair) bool {
	return r.Action == other.Action && r.Host == other.Host
}

// PostEvent records the repair as a Kubernetes Event.
func (r Repair) PostEvent(events *kube.EventRecorder) {
	events.RecordEvent(false, "Healing", strings.TrimSpace(string(r.Action)+" "+r.Host)+": "+r.Evidence)
}

// Diagnosis is the result of Diagnose for one installation.
type Diagnosis struct {
	Repairs        []Repair
	SkippedRepairs []SkippedRepair
	// Faults describes every fault, whether or not a repair is due. A cause that hosts share is one element.
	Faults []string
	// PendingRestarts holds the read-only hosts whose first restart becomes due if nothing changes.
	PendingRestarts []string
}

// NeedsDiagnosis reports whether installation may have a fault. Unlike Diagnose, it needs no record.
func NeedsDiagnosis(installation *safety.Installation) bool {
	if !installation.CheckRepairable().IsPermitted() {
		return true
	}
	if installation.StoppedBy != "" {
		return false
	}
	for _, h := range installation.Hosts() {
		if h.Health.State != safety.Healthy || host.HasOverrides(h) || h.Pod.HasStaleExclusion ||
			h.Pod.HasListenerRecord || describeMissingObject(h) != "" {
			return true
		}
	}
	return getRequeueReason(installation) != "" || installation.Operator.Suppression == safety.SuppressionUnused
}

// describeMissingObject returns the Service or ConfigMap that the operator generates for h and that is gone, or "".
func describeMissingObject(h *safety.Host) string {
	switch {
	case h.ServiceMissing:
		return "Service " + h.StatefulSet.Service
	case h.Mounts.LacksGeneratedConfigMap:
		return h.Mounts.Missing
	}
	return ""
}

// apiErrorPattern matches the operator's status errors that another reconcile can resolve.
var apiErrorPattern = regexp.MustCompile(`(?i)connection (refused|reset|lost)|dial tcp|\bEOF\b|i/o timeout|` +
	`deadline exceeded|TLS handshake|too many requests|unable to handle the request|service unavailable|` +
	`etcdserver|apiserver|http2:|error on the server`)

// getRequeueReason returns why the operator's last reconcile must run again, or "".
func getRequeueReason(installation *safety.Installation) string {
	operator := installation.Operator
	switch {
	case operator.Suspended:
		return ""
	case isReconcileStalled(installation):
		return "the operator's reconcile has made no progress since " + formatTime(operator.LastProgressTime)
	case operator.Status == safety.Aborted && apiErrorPattern.MatchString(operator.Error):
		return "an API error aborted the operator's reconcile: " + operator.Error
	}
	return ""
}

func isReconcileStalled(installation *safety.Installation) bool {
	return installation.Operator.Status == safety.InProgress && !installation.Operator.IsReconciling(installation.Now)
}

// getRepairPolicy waives operator-busy while the operator's reconcile is stalled.
func getRepairPolicy(installation *safety.Installation, policy safety.Policy) safety.Policy {
	if isReconcileStalled(installation) {
		policy.Waivers = append(slices.Clone(policy.Waivers), safety.Waiver{Rule: safety.OperatorBusy})
	}
	return policy
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

type diagnosisBuilder struct {
	Diagnosis
	installation *safety.Installation
	record       *record.Record
	policy       safety.Policy
	check        *safety.RepairCheck
	restarting   map[string]bool // the hosts that have a Restart in Repairs
}

// Diagnose returns installation's faults and due repairs. It is pure, and assumes that no live run holds the lock.
func Diagnose(installation *safety.Installation, rec *record.Record, policy safety.Policy) Diagnosis {
	if !NeedsDiagnosis(installation) {
		return Diagnosis{}
	}
	d := &diagnosisBuilder{
		installation: installation, record: rec, policy: getRepairPolicy(installation, policy),
		check: safety.NewRepairCheck(installation, policy), restarting: make(map[string]bool),
	}
	if result := installation.CheckRepairable(); result.IsPermitted() {
		d.diagnoseInstallation()
	} else {
		d.skipForResult(result, "", installation.Operator.LastProgressTime)
	}
	for _, skipped := range slices.Backward(d.SkippedRepairs) { // causes go first, since a message shows only a few
		d.Faults = slices.Insert(d.Faults, 0, skipped.describe())
	}
	if installation.Stale != "" {
		return Diagnosis{Faults: d.Faults}
	}
	return d.Diagnosis
}

func (d *diagnosisBuilder) diagnoseInstallation() {
	for shard, h := range d.installation.Hosts() {
		d.diagnoseOverrides(shard, h)
		d.diagnoseHealth(shard, h)
	}
	d.diagnoseMissingObjects()
	if d.installation.Operator.Suppression == safety.SuppressionUnused { // it changes no host, so no silence applies
		const evidence = "restart suppression is left from a run that ended"
		d.Faults = append(d.Faults, evidence)
		d.Repairs = append(d.Repairs, Repair{Action: RemoveSuppression, Evidence: evidence})
	}
	if reason := getRequeueReason(d.installation); reason != "" {
		d.Faults = append(d.Faults, reason)
		d.proposeReconcile(Repair{Action: Requeue, Evidence: reason})
	}
}

func (d *diagnosisBuilder) diagnoseOverrides(shard *safety.Shard, h *safety.Host) {
	if rollout.NeedsCleanup(d.installation, shard, h, d.record.Current) {
		const overrides = "left out of its Services or on OnDelete by a run that ended"
		d.Faults = append(d.Faults, h.Name+" was "+overrides)
		d.proposeRepair(Repair{Finish, h.Name, overrides})
	}
	// The annotation has no effect, so it is no fault, and a silence delays its removal without a report.
	if h.Pod != nil && h.Pod.HasStaleExclusion && !d.isSilenced(h.Name) {
		const evidence = "someone else has written its ready label since a run excluded it from its Services"
		d.Repairs = append(d.Repairs, Repair{RemoveAnnotation, h.Name, evidence})
	}
}

func (d *diagnosisBuilder) diagnoseHealth(shard *safety.Shard, h *safety.Host) {
	now, state := d.installation.Now, h.Health.State
	if state == safety.Healthy {
		return
	}
	evidence := string(state) + ": " + h.Health.Reason
	switch result := d.check.CheckHost(shard, h); {
	case h.StatefulSet == nil:
		d.proposeReconcile(Repair{Recreate, h.Name, evidence})
	case h.Pod == nil && h.StatefulSet.Replicas == 0:
		if dueTime := h.StatefulSet.ScaledToZeroTime.Add(d.policy.NotReadyTimeout); now.Before(dueTime) {
			evidence += d.describeDelay(ScaleUp, dueTime)
		} else {
			d.proposeRepair(Repair{ScaleUp, h.Name, evidence})
		}
	case state == safety.Terminating && safety.ClassifyTermination(h, now).Status == safety.StopConfirmed:
		d.proposeRepair(Repair{ForceDelete, h.Name, evidence})
	case !result.IsPermitted():
		d.skipForResult(result, h.Name, h.FaultSince())
		return // Diagnose lists the cause as the fault
	case state == safety.Sick || h.IsReadOnly():
		if dueTime := d.policy.GetRestartTime(shard, h); now.Before(dueTime) {
			evidence += d.describeDelay(Restart, dueTime)
			d.addPendingRestart(h)
		} else {
			d.proposeRestart(shard, h)
		}
	}
	if !h.IsRecovering(now) || h.MayBeHung() {
		d.Faults = append(d.Faults, h.Name+" is "+evidence)
	}
}

func (d *diagnosisBuilder) describeDelay(action Action, dueTime time.Time) string {
	delay := dueTime.Sub(d.installation.Now).Round(time.Second)
	return fmt.Sprintf("; a %s is due in %s (--not-ready-for)", action, delay)
}

func (d *diagnosisBuilder) addPendingRestart(h *safety.Host) {
	isFirstAttempt := getAttempts(d.installation, d.record.Healing, Repair{Action: Restart, Host: h.Name}).Count == 0
	if h.IsReadOnly() && isFirstAttempt && !d.isSilenced(h.Name) {
		d.PendingRestarts = append(d.PendingRestarts, h.Name)
	}
}

// diagnoseMissingObjects proposes one reconcile for all missing Services and ConfigMaps.
func (d *diagnosisBuilder) diagnoseMissingObjects() {
	if d.installation.Operator.IsReconciling(d.installation.Now) {
		return // the reconcile creates them
	}
	for _, h := range d.installation.Hosts() {
		if object := describeMissingObject(h); object != "" {
			d.Faults = append(d.Faults, object+" of "+h.Name+" is gone")
			d.proposeReconcile(Repair{Recreate, h.Name, "its " + object + " is gone"})
			return
		}
	}
}

// skipForResult skips the repair of a fault that began at faultSince. A permanent result is never recent.
func (d *diagnosisBuilder) skipForResult(result safety.RuleResult, hostName string, faultSince time.Time) {
	skipped := newSkippedRepair(result)
	skipped.IsRecent = result.Persistence != safety.Permanent &&
		d.installation.Now.Sub(faultSince) < d.policy.NotReadyTimeout
	if result.Rule == safety.RestartCannotHelp && isUnfinishedChange(d.record.Current, hostName) {
		skipped.Evidence += fmt.Sprintf("; `rollout undo %s` reverts the change that it runs", d.installation.Ref)
	}
	d.skipRepair(skipped, hostName)
}

// isUnfinishedChange reports whether r is an unfinished upgrade that has restarted the named host.
func isUnfinishedChange(r *record.Rollout, hostName string) bool {
	return r.IsResumable() && r.Kind == record.Upgrade && slices.ContainsFunc(r.Hosts, func(entry record.Host) bool {
		return entry.Name == hostName && entry.Phase != record.Pending && !entry.Reverted
	})
}

func (d *diagnosisBuilder) isSilenced(hostName string) bool {
	_, isSilenced := d.record.Healing.FindSilence(hostName, d.installation.Now)
	return isSilenced
}

func (d *diagnosisBuilder) proposeRestart(shard *safety.Shard, h *safety.Host) {
	if shard.HasOtherHost(h, d.isRestarting) {
		return // one host of a shard at a time
	}
	now := d.installation.Now
	// proposeRepair reports a reconciling operator, once for the whole installation.
	result := d.newRequest(h.Name).CheckRepair()
	if !result.IsPermitted() && !d.installation.Operator.IsReconciling(now) {
		d.skipRepair(newSkippedRepair(result), h.Name)
		return
	}
	evidence := fmt.Sprintf("%s for %s: %s", h.Health.State, now.Sub(h.FaultSince()).Round(time.Second), h.Health.Reason)
	proposed := d.proposeRepair(Repair{Restart, h.Name, evidence})
	if proposed {
		d.restarting[h.Name] = true
	}
}

func (d *diagnosisBuilder) newRequest(hostName string) safety.DisruptionRequest {
	shard, h := d.installation.FindHost(hostName)
	return safety.DisruptionRequest{
		Policy: d.policy, Installation: d.installation, Shard: shard, Host: h, InFlight: d.restarting,
	}
}

// isRestarting reports whether h has a Restart in this diagnosis, or is recovering from an earlier one.
// The time of the last attempt identifies a host that was not excluded from its Services for the restart.
func (d *diagnosisBuilder) isRestarting(h *safety.Host) bool {
	if d.restarting[h.Name] {
		return true
	}
	lastAttemptTime := d.record.Healing.Attempts[formatAttemptsKey(Restart, h.Name)].LastTime
	recentlyRestarted := d.installation.Now.Sub(lastAttemptTime) < recoveryPeriod
	if h.Pod == nil {
		return recentlyRestarted && h.StatefulSet != nil && h.StatefulSet.Replicas > 0
	}
	return h.IsRecovering(d.installation.Now) && (h.Pod.ExcludedByPlugin || recentlyRestarted)
}

// proposeReconcile proposes a repair that the operator executes. One reconcile covers all hosts.
func (d *diagnosisBuilder) proposeReconcile(repair Repair) {
	installation, operator := d.installation, d.installation.Operator
	if operator.Status == "" || len(filterRepairs(d.Repairs, Recreate)) > 0 {
		return
	}
	if operator.IsReconciling(installation.Now) {
		if !strings.HasPrefix(operator.TaskID, taskIDPrefix) {
			d.proposeRepair(repair) // skipped as operator-busy
		}
		return
	}
	// A reconcile would restore the label, the template and the StatefulSet of a silenced host too.
	for _, h := range installation.Hosts() {
		if (h.Health.State != safety.Healthy || host.HasOverrides(h)) && d.skipIfSilenced(h.Name) {
			return
		}
	}
	result := installation.CheckRepairReconcile(getRequeueReason(installation) != "")
	if result.IsPermitted() {
		d.proposeRepair(repair)
	} else if result.Persistence != safety.Transient {
		d.skipRepair(newSkippedRepair(result), repair.Host)
	}
}

// proposeRepair adds repair and returns true, unless the operator is reconciling, a silence applies,
// or the repair has reached maxAttempts or is in backoff.
func (d *diagnosisBuilder) proposeRepair(repair Repair) bool {
	now := d.installation.Now
	if d.installation.Operator.IsReconciling(now) {
		// repair has a host: a Requeue is never proposed during a reconcile.
		d.skipRepair(newSkippedRepair(d.newRequest(repair.Host).EvaluateRule(safety.OperatorBusy)), repair.Host)
		return false
	}
	if d.skipIfSilenced(repair.Host) {
		return false
	}
	attempts := getAttempts(d.installation, d.record.Healing, repair)
	if attempts.Count >= maxAttempts {
		evidence := fmt.Sprintf("%d attempts to %s have failed (%s); `heal %s --silence 0` allows more",
			attempts.Count, repair.Action, repair.Evidence, d.installation.Ref)
		skipped := SkippedRepair{Cause: gaveUpCause, Subject: repair.Host, Evidence: evidence, NeedsIntervention: true}
		d.skipRepair(skipped, repair.Host)
		return false
	}
	if attempts.Count > 0 && now.Sub(attempts.LastTime) < max(d.policy.NotReadyTimeout, minBackoff)<<(attempts.Count-1) {
		return false
	}
	d.Repairs = append(d.Repairs, repair)
	return true
}

func (d *diagnosisBuilder) skipIfSilenced(hostName string) bool {
	silence, isSilenced := d.record.Healing.FindSilence(hostName, d.installation.Now)
	if isSilenced {
		d.skipRepair(SkippedRepair{Cause: silencedCause, Subject: silence.Host, Evidence: silence.String()}, hostName)
	}
	return isSilenced
}
