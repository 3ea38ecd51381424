package safety

// ReconcileBaseline holds the server container ID of each host that was Ready when a reconcile was triggered.
type ReconcileBaseline map[string]string

// NewReconcileBaseline returns the baseline for a reconcile that is expected to restart no host.
func NewReconcileBaseline(installation *Installation) ReconcileBaseline {
	baseline := make(ReconcileBaseline, len(installation.ShardIndexByHost))
	for _, h := range installation.Hosts() {
		if h.Pod != nil && h.Pod.Ready && !h.Pod.IsTerminating() {
			baseline[h.Name] = h.Pod.ServerContainer.ID
		}
	}
	return baseline
}

// FindDisruptedHosts returns the hosts that have been stopped since the baseline, and the others that are NotReady.
// A reconcile that meets a NotReady host may recreate it, and may exclude its healthy peer from the Services.
func (b ReconcileBaseline) FindDisruptedHosts(installation *Installation) (restarted, notReady []string) {
	for _, h := range installation.Hosts() {
		containerID, wasReady := b[h.Name]
		if !wasReady {
			continue
		}
		if h.Pod == nil || h.Pod.IsTerminating() || h.Pod.ServerContainer.ID != containerID {
			restarted = append(restarted, h.Name)
		} else if !h.Pod.Ready {
			notReady = append(notReady, h.Name)
		}
	}
	return restarted, notReady
}

// CanCancelReconcile reports whether spec.suspend cancels a running reconcile.
func (installation *Installation) CanCancelReconcile() bool {
	since := controllers[installation.Kind].cancelsOnSuspendSince
	return since != nil && parseVersion(installation.Operator.Version).compare(since) >= 0
}

// HonorsSuppression reports whether the operator's release forces no restart under restart suppression.
func (installation *Installation) HonorsSuppression() bool {
	since := controllers[installation.Kind].honorsSuppressionSince
	return since == nil || parseVersion(installation.Operator.Version).compare(since) >= 0
}

// ListHostsWithoutStatefulSet returns the hosts that only the operator can restore.
func (installation *Installation) ListHostsWithoutStatefulSet() []string {
	var names []string
	for _, h := range installation.Hosts() {
		if h.StatefulSet == nil {
			names = append(names, h.Name)
		}
	}
	return names
}
