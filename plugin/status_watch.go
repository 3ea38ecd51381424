package plugin

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The states that only `status --watch` prints.
const (
	removedState   = "Removed"
	connectedState = "Connected"
	staleState     = "Stale"
)

// statusSubject is something whose state `status --watch` follows.
type statusSubject struct {
	Namespace    string `json:"namespace,omitempty"`
	Installation string `json:"installation,omitempty"`
	Type         string `json:"type"` // api-server, operator, group or host
	Name         string `json:"name,omitempty"`
}

// statusChange is one line of `status --watch`.
type statusChange struct {
	Time metav1.Time `json:"time"`
	statusSubject
	Previous string `json:"previous,omitempty"` // empty when the subject is first reported
	State    string `json:"state"`
	Reason   string `json:"reason,omitempty"`
}

// statusTracker finds the differences between successive snapshots.
type statusTracker struct{ states map[statusSubject]string }

// findChanges returns the subjects whose state has changed. A new subject in its normal state is omitted, except for
// an installation's operator, so that the first call returns one line for a healthy fleet.
func (t *statusTracker) findChanges(snapshot *safety.Snapshot) []statusChange {
	var changes []statusChange
	previous := t.states
	t.states = make(map[statusSubject]string, len(previous))
	setState := func(subject statusSubject, state, reason string, isNormal bool) {
		t.states[subject] = state
		if previous[subject] != state && (previous[subject] != "" || !isNormal) {
			changes = append(changes, statusChange{metav1.NewTime(snapshot.Now), subject, previous[subject], state, reason})
		}
		delete(previous, subject)
	}
	if snapshot.Stale != "" {
		setState(statusSubject{Type: "api-server"}, staleState, snapshot.Stale, false)
	} else {
		setState(statusSubject{Type: "api-server"}, connectedState, "", true)
	}
	for _, installation := range snapshot.Installations {
		newSubject := func(subjectType, name string) statusSubject {
			return statusSubject{installation.Namespace, installation.String(), subjectType, name}
		}
		setState(newSubject("operator", ""), describeOperatorState(installation.Operator), installation.Unsupported, false)
		for _, h := range installation.Hosts() {
			subject, state := newSubject("host", h.Name), string(h.Health.State)
			if h.Health.State == safety.Unknown && h.ProbeResult == nil && previous[subject] != "" {
				state = previous[subject] // its new container is about to be probed
			}
			setState(subject, state, h.Health.Reason, h.Health.State == safety.Healthy)
		}
		for _, group := range listAllGroups(installation) {
			status := installation.SummarizeGroup(group)
			reason := fmt.Sprintf("%d of %d healthy", status.HealthyCount, status.HostCount)
			setState(newSubject("group", group.ID.String()), string(status.DisplayState()), reason,
				status.State == safety.ShardFull)
		}
	}
	removed := slices.SortedFunc(maps.Keys(previous), func(a, b statusSubject) int {
		return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
	})
	for _, subject := range removed {
		changes = append(changes, statusChange{metav1.NewTime(snapshot.Now), subject, previous[subject], removedState, ""})
	}
	return changes
}

func describeOperatorState(operator safety.Operator) string {
	if operator.Suspended {
		return "Suspended"
	}
	return cmp.Or(operator.Status, "Pending")
}

func listAllGroups(installation *safety.Installation) []safety.Group {
	var groups []safety.Group
	for _, s := range installation.Shards {
		if s.HasReplicas() {
			groups = append(groups, installation.Groups(s.Hosts[0])[0])
		}
	}
	if installation.HasEnsemble() {
		groups = append(groups, installation.Ensemble())
	}
	return groups
}

// formatLine includes the namespace only if it differs from the command's.
func (c *statusChange) formatLine(namespace string) string {
	line := c.Time.UTC().Format(time.RFC3339) + " "
	if c.Namespace != namespace && c.Namespace != "" {
		line += c.Namespace + "/"
	}
	if c.Installation != "" {
		line += c.Installation + " "
	}
	line += cmp.Or(c.Name, c.Type) + " "
	if c.Previous != "" {
		line += c.Previous + " -> "
	}
	line += c.State
	if c.Reason != "" {
		line += ": " + c.Reason
	}
	return line
}

// printChanges prints one line for each change of state, until ctx is canceled.
func (o *statusOptions) printChanges(ctx context.Context, s scope, observer *observe.Observer) error {
	observer.StartProbing()
	var tracker statusTracker
	out := bufio.NewWriter(o.getBlockingOutput())
	for ctx.Err() == nil {
		changed := observer.Changed()
		for _, change := range tracker.findChanges(observer.SnapshotWithKeepers()) {
			if o.output.printer != nil {
				_ = printJSONLine(out, &change) // out keeps the error for Flush
			} else {
				printLine(out, "%s", change.formatLine(s.namespace))
			}
		}
		if err := out.Flush(); err != nil {
			return wrapOutputError(err)
		}
		if err := observer.CheckWatchPermissions(); err != nil {
			return err
		}
		select {
		case <-changed:
			kube.Sleep(ctx, snapshotInterval)
		case <-ctx.Done():
		}
	}
	return nil
}
