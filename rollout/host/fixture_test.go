package host

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
)

const (
	stepInterval = 250 * time.Millisecond
	newTag       = "25.4.2.31"
)

// fixture steps the state machine of host "a" on virtual time, and applies its requests to the installation.
type fixture struct {
	*safetytest.Builder
	t     *testing.T
	state State
	input Input

	// intercept can return the result of a request in place of applyRequest.
	intercept func(Request) *Result
	// newPod is what happens to the host once its pod has been deleted.
	newPod   []safetytest.Change
	actions  []Action
	requests []string // the type names
}

func newFixture(t *testing.T, builder *safetytest.Builder) *fixture {
	f := &fixture{Builder: builder, t: t, state: New("a", Progress{OldPodUID: "a"})}
	f.input = Input{
		Installation: builder.Installation, Elapsed: stepInterval, IsSaved: true,
		Options: Options{Policy: builder.Policy, DrainTimeout: 2 * time.Minute, BlockedTimeout: 10 * time.Minute},
	}
	f.intercept = func(Request) *Result { return nil }
	f.newPod = []safetytest.Change{safetytest.StartNewPod, safetytest.RespondToProbe, safetytest.MarkReady}
	return f
}

func newUpgradeFixture(t *testing.T) *fixture {
	f := newFixture(t, safetytest.NewCHI(2))
	f.input.From = &safety.DesiredState{Containers: safetytest.NewContainers(safetytest.InitialTag)}
	f.input.To = &safety.DesiredState{Containers: safetytest.NewContainers(newTag)}
	f.input.Options.Operation = safety.Upgrade
	f.Host("a").DesiredContainers, f.Host("a").StatefulSet.ResourceVersion = f.input.To.Containers, "1"
	return f
}

func (f *fixture) step() {
	f.Advance(stepInterval).Evaluate()
	var actions []Action
	f.state, actions = Step(f.state, f.input)
	f.actions, f.input.Result = append(f.actions, actions...), nil
	for _, action := range actions {
		if request, ok := action.(Request); ok {
			f.requests = append(f.requests, strings.TrimPrefix(fmt.Sprintf("%T", request), "host."))
			f.input.Result = f.intercept(request)
			if f.input.Result == nil {
				f.input.Result = f.applyRequest(request)
			}
		}
	}
}

func (f *fixture) applyRequest(request Request) *Result {
	// A request refers to the snapshot that it was based on, so the host is copied first.
	h := new(*f.Host("a"))
	if h.StatefulSet != nil {
		h.StatefulSet = new(*h.StatefulSet)
	}
	f.Installation.Shards[0].Hosts[0] = h
	switch request := request.(type) {
	case SetServiceMembership:
		h.Pod.InServices, h.Pod.ExcludedByPlugin = request.Included, !request.Included
	case SetListenerRecord:
		h.Pod.HasListenerRecord = request.Recorded
		if request.WithMembership {
			h.Pod.InServices, h.Pod.ExcludedByPlugin = !request.Recorded, request.Recorded
		}
	case StageTemplate:
		f.With("a", safetytest.StageImageTag(safety.GetImageTag(request.Desired.ServerImage())))
		h.StatefulSet.Revision = request.Desired.ServerImage()
		h.StatefulSet.ResourceVersion += "+"
	case RestoreRollingUpdate:
		if !h.HasCurrentRevision() {
			h.StatefulSet.Containers, h.StatefulSet.Revision = h.StatefulSet.PreviousContainers, h.Pod.Revision
		}
		h.StatefulSet.PreviousContainers = nil
	case DeletePod:
		f.With("a", f.newPod...)
		if h.Pod != nil {
			h.Pod.Revision = h.StatefulSet.Revision
		}
	}
	return &Result{Installation: f.Installation}
}

// runUntil steps until the host is in the expected phase, and fails the test if that takes over two hours.
func (f *fixture) runUntil(expected Phase) {
	f.t.Helper()
	for range 2 * time.Hour / stepInterval {
		if f.state.Phase == expected || f.state.Phase.IsFinal() {
			break
		}
		f.step()
	}
	if f.state.Phase != expected {
		f.t.Fatalf("phase %s (%+v, cause %v), expected %s; requests: %v",
			f.state.Phase, f.state.Wait(), f.state.Cause, expected, slices.Compact(f.requests))
	}
}

func (f *fixture) runFor(duration time.Duration) {
	for range duration / stepInterval {
		f.step()
	}
}

// findActions returns the actions of type A so far.
func (f *fixture) findActions[A Action]() []A {
	var found []A
	for _, action := range f.actions {
		if action, ok := action.(A); ok {
			found = append(found, action)
		}
	}
	return found
}

// respondTo makes respond the result of every request of type R.
func (f *fixture) respondTo[R Request](respond func() *Result) {
	f.intercept = func(request Request) *Result {
		if _, ok := request.(R); ok {
			return respond()
		}
		return nil
	}
}
