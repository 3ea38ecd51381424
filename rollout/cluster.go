// Package rollout plans a rollout and executes it.
//
// The planner (ResolveRequest, BuildPlan) is pure. A Run has no goroutine, clock or client: Step takes a
// snapshot and returns Tasks, and the caller runs them. Each host has a state machine from the package host.
// A Session drives a Run against a real cluster, and the simulation drives the same code on virtual time.
package rollout

import (
	"context"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Cluster is everything that a Run does to one installation. Any write may have taken effect although it
// returned an error, and every write is idempotent. The requests of the package host document most methods.
type Cluster interface {
	ProbeShard(ctx context.Context, host string) (*safety.Installation, error)
	// ReadUncached covers every shard if host is empty.
	ReadUncached(ctx context.Context, host string) (*safety.Installation, error)
	ReadForDelete(ctx context.Context, host string, useCachedPod bool) (*safety.Installation, error)

	ReadActivity(ctx context.Context, h *safety.Host) (safety.Activity, error)
	// StopListeners and StartListeners wrap probe.ErrListenerControl if a retry cannot succeed.
	StopListeners(ctx context.Context, h *safety.Host, minUptime time.Duration) error
	StartListeners(ctx context.Context, h *safety.Host) error
	FlushPendingWrites(ctx context.Context, h *safety.Host, timeout time.Duration) error
	// CaptureWatermark returns one SyncTracker for each of replicas.
	CaptureWatermark(
		ctx context.Context, source *safety.Host, replicas []*safety.Host, isWaived func(table string) bool,
	) ([]SyncTracker, error)
	CountBrokenParts(ctx context.Context, h *safety.Host) (int, error)
	RunCheckQuery(ctx context.Context, h *safety.Host, query string) error
	// TransferLeadership reports whether leader accepted the request.
	TransferLeadership(ctx context.Context, leader, transferee *safety.Host) bool

	SetServiceMembership(ctx context.Context, pod *safety.Pod, included bool) error
	SetListenerRecord(ctx context.Context, pod *safety.Pod, isRecorded, withMembership bool) error
	StageTemplate(ctx context.Context, h *safety.Host, desired *safety.DesiredState) error
	RestoreRollingUpdate(ctx context.Context, h *safety.Host) error
	// DeletePod sends no request after expiry, which is a time on the API server's clock.
	DeletePod(ctx context.Context, pod *safety.Pod, gracePeriod time.Duration, expiry time.Time) error
	ForceDeletePod(ctx context.Context, pod *safety.Pod) error
	// SuspendOperator, WriteManifest and TriggerReconcile require generation, and return the one that results.
	SuspendOperator(ctx context.Context, generation int64, edits []kube.PatchOperation) (int64, error)
	WriteManifest(ctx context.Context, generation int64) (int64, error)
	TriggerReconcile(ctx context.Context, request altinity.ReconcileRequest) (int64, error)
	// SuppressRestarts prepares for the reconcile that follows the user's removal of spec.suspend.
	SuppressRestarts(ctx context.Context, generation int64, isSpecApplied bool) error
	PublishConfiguration(ctx context.Context) error
	// RestoreConfiguration reports false if the rollout replaced no file that it could restore.
	RestoreConfiguration(ctx context.Context, rolloutNumber int) (bool, error)
	// CancelReconcile suspends the operator at generation, restores the hosts that it left missing, at zero
	// replicas, or healthy and out of their Services, and then returns an uncached read.
	CancelReconcile(ctx context.Context, generation int64) (*safety.Installation, error)
	SaveRollout(ctx context.Context, rollout *record.Rollout) error
}

// SyncTracker returns what one replica still lacks of a watermark.
type SyncTracker func(context.Context) (safety.Backlog, error)

// Task is work that can block, and can run on any goroutine.
// It returns a continuation, which must run on the goroutine that calls Step.
type Task func(context.Context) (continuation func())
