package record

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ObjectName returns the name of an installation's ConfigMap and of its Lease.
func ObjectName(ref safety.Ref) string {
	return kube.ComponentName + "." + string(ref.Kind) + "." + ref.Name
}

// objectLabels are the only labels on the ConfigMap and the Lease. The operator deletes
// objects that have its labels, and Argo CD prunes those that have the installation's.
var objectLabels = map[string]string{"app.kubernetes.io/managed-by": kube.ComponentName}

var (
	createOptions = metav1.CreateOptions{FieldManager: kube.FieldManager}
	updateOptions = metav1.UpdateOptions{FieldManager: kube.FieldManager}
)

// Store reads and writes one installation's Record.
type Store struct {
	Client *kube.Client
	Ref    safety.Ref
	// UID is the installation's UID, for the owner reference that garbage-collects the record.
	UID string
}

// Load returns the Record, which is empty if nothing was ever stored.
func (s Store) Load(ctx context.Context) (*Record, error) {
	_, rec, err := s.loadConfigMap(ctx)
	return rec, err
}

func (s Store) loadConfigMap(ctx context.Context) (*corev1.ConfigMap, *Record, error) {
	stored, err := kube.GetObject(ctx, s.Client.Core.ConfigMaps(s.Ref.Namespace).Get, ObjectName(s.Ref))
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{Name: ObjectName(s.Ref), Labels: objectLabels}, new(Record), nil
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading the record of %s: %w", s.Ref, err)
	}
	rec, err := decodeRecord(stored)
	return stored, rec, err
}

// ListResult is a Record, or the error from reading it.
type ListResult struct {
	*Record
	Err error
}

// List returns the records of namespace, or of all namespaces if it is empty, as a StatusReader reports them.
func List(ctx context.Context, client *kube.Client, namespace string) (map[safety.Ref]ListResult, error) {
	records := make(map[safety.Ref]ListResult)
	listWatcher := kube.NewListWatcher(client.Core.ConfigMaps(namespace), labels.FormatLabels(objectLabels))
	_, err := listWatcher.List(ctx, func(obj runtime.Object) {
		stored := obj.(*corev1.ConfigMap)
		if parts := strings.SplitN(stored.Name, ".", 3); len(parts) == 3 {
			rec, err := decodeRecord(stored)
			ref := safety.Ref{Kind: safety.Kind(parts[1]), Namespace: stored.Namespace, Name: parts[2]}
			records[ref] = ListResult{rec, err}
		}
	})
	for ref, listed := range records {
		if listed.Err == nil && listed.Current != nil && listed.Current.State == Running {
			reader := StatusReader{Store: Store{Client: client, Ref: ref}}
			_, err := reader.ReadCurrent(ctx)
			records[ref] = ListResult{reader.Record, err}
		}
	}
	return records, err
}

// Modify applies change to the stored Record. change must be idempotent:
// if the response to a write is lost, it is called again with its own result.
func (s Store) Modify(ctx context.Context, change func(*Record) error) error {
	configMaps := s.Client.Core.ConfigMaps(s.Ref.Namespace)
	isWriteConflict := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultBackoff, isWriteConflict, func() error {
		stored, rec, err := s.loadConfigMap(ctx)
		if err != nil {
			return err
		}
		if err := change(rec); err != nil {
			return err
		}
		encodeRecord(rec, stored)
		stored.OwnerReferences = s.newOwnerReferences()
		err = kube.RetryAction(ctx, func(ctx context.Context) (err error) {
			if stored.ResourceVersion == "" {
				_, err = configMaps.Create(ctx, stored, createOptions)
			} else {
				_, err = configMaps.Update(ctx, stored, updateOptions)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("writing the record of %s: %w", s.Ref, err)
		}
		return nil
	})
}

func (s Store) newOwnerReferences() []metav1.OwnerReference {
	owner := altinity.NewObjectReference(s.Ref, s.UID)
	return []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID}}
}

// AddRepair appends entry to the list of the healer's restarts.
func (s Store) AddRepair(ctx context.Context, entry AuditEntry) error {
	return s.Modify(ctx, func(rec *Record) error {
		isStored := func(e AuditEntry) bool { return e.Time.Equal(entry.Time) && e.Message == entry.Message }
		if !slices.ContainsFunc(rec.Repairs, isStored) {
			rec.Repairs = rec.Repairs.Append(entry)
		}
		return nil
	})
}

// RequestStop stores request for the rollout's runner. It needs no lock,
// because the runner's writes neither conflict with it nor overwrite it.
func (s Store) RequestStop(ctx context.Context, request StopRequest) error {
	var patch metav1.PartialObjectMetadata
	setStopRequest(&patch.ObjectMeta, request)
	return s.patchConfigMap(ctx, types.MergePatchType, patch)
}

func (s Store) patchConfigMap(ctx context.Context, patchType types.PatchType, body any) error {
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	return s.Client.PatchObject(ctx, resource, s.Ref.Namespace, ObjectName(s.Ref), patchType, body)
}

// Writer saves the progress of one rollout. It is not safe for concurrent use.
type Writer struct {
	store       Store
	runner      string
	savedChunks [][]Host // nil for a chunk whose last write may have failed
}

// Claim makes r the current rollout and runner its only writer. A rollout
// with another number moves to the history.
func (s Store) Claim(ctx context.Context, runner string, r *Rollout) (*Writer, error) {
	r.ForceDeleteUsed = r.ForceDeleteUsed || r.Settings.ForceDelete
	err := s.Modify(ctx, func(rec *Record) error {
		rec.setCurrent(r)
		rec.Runner = runner
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Writer{store: s, runner: runner, savedChunks: splitHosts(slices.Clone(r.Hosts))}, nil
}

// replacedReasonPrefix is part of the stored format, which has no state for a replaced rollout.
const replacedReasonPrefix = "replaced by rollout "

// IsReplaced reports whether r is Aborted because a later rollout began, and not at a user's request.
func (r *Rollout) IsReplaced() bool {
	return r.State == Aborted && strings.HasPrefix(r.Reason, replacedReasonPrefix)
}

func (rec *Record) setCurrent(r *Rollout) {
	if old := rec.Current; old != nil && old.Number != r.Number {
		if old.IsResumable() {
			old.StopReason = StopReplaced
			old.State, old.Ended, old.Reason = Aborted, r.Started, fmt.Sprint(replacedReasonPrefix, r.Number)
		}
		for i, h := range old.Hosts {
			old.Hosts[i] = Host{
				Name: h.Name, ChangeIndex: h.ChangeIndex, Phase: h.Phase,
				Started: h.Started, Ended: h.Ended, Message: h.Message, Duration: h.Duration,
			}
		}
		old.Waits, old.Edits, old.Skipped = nil, nil, nil
		rec.History = append([]*Rollout{old}, rec.History...)
	}
	rec.Current = r
}

// Save stores r's header and its changed chunks. The caller must not modify r afterwards.
// It writes a deleted record again, and returns ErrLost if another process has claimed the record.
func (w *Writer) Save(ctx context.Context, r *Rollout) error {
	ops := []kube.PatchOperation{
		{Op: "test", Path: "/data/" + runnerKey, Value: w.runner},
		{Op: "add", Path: "/data/" + rolloutKey, Value: encodeHeader(r)},
	}
	chunks := splitHosts(r.Hosts)
	for i, chunk := range chunks {
		if !slices.Equal(chunk, w.savedChunks[i]) {
			path := "/binaryData/" + formatChunkKey(i)
			ops = append(ops, kube.PatchOperation{Op: "add", Path: path, Value: encodeChunk(chunk)})
			w.savedChunks[i] = nil
		}
	}
	err := w.store.patchConfigMap(ctx, types.JSONPatchType, ops)
	if apierrors.IsInvalid(err) || apierrors.IsNotFound(err) {
		rec, err := w.store.Load(ctx)
		if err != nil {
			return err
		}
		if rec.Runner != w.runner {
			return w.restoreRecord(ctx, r)
		}
	}
	if err != nil {
		return fmt.Errorf("recording progress: %w", err)
	}
	w.savedChunks = chunks
	return nil
}

// restoreRecord stores r in a record that has no runner, because its ConfigMap was deleted. The store's client writes
// only while the Lease is held, so no other run can be in progress. The history is lost.
func (w *Writer) restoreRecord(ctx context.Context, r *Rollout) error {
	err := w.store.Modify(ctx, func(rec *Record) error {
		if rec.Runner != "" && rec.Runner != w.runner {
			return fmt.Errorf("%w: ConfigMap %s was claimed by %s", ErrLost, ObjectName(w.store.Ref), rec.Runner)
		}
		rec.Runner, rec.Current = w.runner, r
		return nil
	})
	if err == nil {
		w.savedChunks = splitHosts(r.Hosts)
	}
	return err
}
