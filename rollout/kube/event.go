package kube

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/rand"
)

// EventRecorder writes Kubernetes Events in the background. client-go's recorder
// would merge and drop most of a rollout's, and cannot be flushed on exit.
type EventRecorder struct {
	client         *Client
	involvedObject corev1.ObjectReference
	onError        func(error)
	once           sync.Once
	pending        sync.WaitGroup
}

// NewEventRecorder returns a recorder of Events about involvedObject. Events are best effort: the first
// failed write is passed to onError, and no failure stops the caller.
func (c *Client) NewEventRecorder(involvedObject corev1.ObjectReference, onError func(error)) *EventRecorder {
	return &EventRecorder{client: c, involvedObject: involvedObject, onError: onError}
}

// RecordEvent writes one Event.
func (e *EventRecorder) RecordEvent(warning bool, reason, message string) {
	now := metav1.NewTime(e.client.Now())
	event := &corev1.Event{
		// A name chosen by the client makes a retried request idempotent.
		Name:           e.involvedObject.Name + "." + rand.String(16),
		InvolvedObject: e.involvedObject,
		Type:           corev1.EventTypeNormal,
		Reason:         reason,
		Message:        message,
		Source:         corev1.EventSource{Component: ComponentName},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	if warning {
		event.Type = corev1.EventTypeWarning
	}
	e.pending.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), retryTimeout+time.Second)
		defer cancel()
		err := RetryAction(ctx, func(ctx context.Context) error {
			_, err := e.client.Core.Events(e.involvedObject.Namespace).Create(ctx, event, metav1.CreateOptions{})
			return err
		})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			e.once.Do(func() { e.onError(err) })
		}
	})
}

// Flush waits for all pending writes.
func (e *EventRecorder) Flush() { e.pending.Wait() }

// ListEvents returns the Events of the named object.
func (c *Client) ListEvents(ctx context.Context, namespace, name string) ([]corev1.Event, error) {
	opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("involvedObject.name", name).String()}
	list, err := Retry(ctx, func(ctx context.Context) (*corev1.EventList, error) {
		return c.Core.Events(namespace).List(ctx, opts)
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
