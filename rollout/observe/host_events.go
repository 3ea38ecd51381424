package observe

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// HostEvent is a Kubernetes Event that concerns one host.
type HostEvent struct {
	Time            time.Time // when it last occurred
	IsWarning       bool
	Reason, Message string
	ObjectUID       string
}

// ListHostEvents returns the Events of a host's pods and StatefulSet, and those of its installation that name it,
// newest first.
func ListHostEvents(ctx context.Context, client *kube.Client, ref safety.Ref, host string) ([]HostEvent, error) {
	names := []string{altinity.PodName(host), host, ref.Name}
	lists := make([][]corev1.Event, len(names))
	var group errgroup.Group
	for i, name := range names {
		group.Go(func() (err error) {
			lists[i], err = client.ListEvents(ctx, ref.Namespace, name)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var events []HostEvent
	for _, event := range slices.Concat(lists...) {
		// The plugin and the operator post their Events on the installation, with the host only in the message.
		if event.InvolvedObject.Name == ref.Name && !strings.Contains(event.Message, host+":") {
			continue
		}
		lastTime := getLastEventTime(&event)
		if lastTime.IsZero() {
			lastTime = event.CreationTimestamp.Time
		}
		events = append(events, HostEvent{
			Time: lastTime, IsWarning: event.Type == corev1.EventTypeWarning, Reason: event.Reason,
			Message: strings.TrimPrefix(event.Message, host+": "), ObjectUID: string(event.InvolvedObject.UID),
		})
	}
	slices.SortStableFunc(events, func(a, b HostEvent) int { return b.Time.Compare(a.Time) })
	return events, nil
}
