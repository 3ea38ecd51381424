package record

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// maxSavedChangeBytes leaves room below a ConfigMap's limit of 1 MiB.
const maxSavedChangeBytes = 900 << 10

// SavedChange is what a change needs for resume and undo. It can hold credentials, as the custom resource can, so it
// is stored in a ConfigMap of its own and is never printed. Its JSON is a stored format.
type SavedChange struct {
	Generation int64 `json:"generation"` // of the custom resource, before the change
	// Previous is the manifest that an undo restores. It is nil if the user edited the resource unobserved.
	Previous json.RawMessage `json:"previous,omitempty"`
	Desired  json.RawMessage `json:"desired,omitempty"`
	// FieldManager and Patch are the write of Desired. Patch is nil if the plugin does not write a whole manifest.
	FieldManager string          `json:"manager,omitempty"`
	Patch        json.RawMessage `json:"patch,omitempty"`
	// PreviousFiles holds the replaced configuration by ConfigMap and key, where nil is an absent key.
	PreviousFiles map[string]map[string]*string `json:"previousFiles,omitempty"`
}

// SavedChanges holds changes by rollout number.
type SavedChanges map[int]*SavedChange

func (s Store) getChangesName() string {
	return kube.ComponentName + ".changes." + string(s.Ref.Kind) + "." + s.Ref.Name
}

// LoadChanges returns an empty map if nothing was ever saved.
func (s Store) LoadChanges(ctx context.Context) (SavedChanges, error) {
	changes := make(SavedChanges)
	stored, err := kube.GetObject(ctx, s.Client.Core.ConfigMaps(s.Ref.Namespace).Get, s.getChangesName())
	if apierrors.IsNotFound(err) {
		return changes, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the saved changes of %s: %w", s.Ref, err)
	}
	for key, data := range stored.BinaryData {
		change := new(SavedChange)
		number, err := strconv.Atoi(key)
		if err != nil || decompressJSON(data, change) != nil {
			return nil, kube.PermanentError(fmt.Sprintf(
				"ConfigMap %s is damaged at key %s; restore it, or discard it with `kubectl delete configmap -n %s %[1]s`",
				stored.Name, key, stored.Namespace))
		}
		changes[number] = change
	}
	return changes, nil
}

// Prune removes the changes that are older than rollout keptNumber, and that the operator has since reconciled.
func (changes SavedChanges) Prune(keptNumber int, completedGeneration int64) {
	maps.DeleteFunc(changes, func(number int, change *SavedChange) bool {
		return number < keptNumber && change.Generation < completedGeneration
	})
}

// SaveChanges replaces the saved changes. The lock must be held.
func (s Store) SaveChanges(ctx context.Context, changes SavedChanges) error {
	stored := &corev1.ConfigMap{
		Name: s.getChangesName(), Labels: changeLabels, OwnerReferences: s.newOwnerReferences(),
		BinaryData: make(map[string][]byte, len(changes)),
	}
	size := 0
	for number, change := range changes {
		data := compressJSON(change)
		stored.BinaryData[strconv.Itoa(number)] = data
		size += len(data)
	}
	if size > maxSavedChangeBytes {
		return kube.PermanentError(fmt.Sprintf("the previous configuration of %s is %d KiB when compressed, "+
			"and at most %d KiB can be saved; split the change", s.Ref, size>>10, maxSavedChangeBytes>>10))
	}
	configMaps := s.Client.Core.ConfigMaps(s.Ref.Namespace)
	err := kube.RetryAction(ctx, func(ctx context.Context) error {
		_, err := configMaps.Update(ctx, stored, updateOptions)
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(ctx, stored, createOptions)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("saving the previous configuration of %s: %w", s.Ref, err)
	}
	return nil
}

// changeLabels differs from objectLabels, so that List does not transfer the saved changes.
var changeLabels = map[string]string{"app.kubernetes.io/part-of": kube.ComponentName}
