package altinity

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// maxConcurrentWrites bounds the writes of the hosts' ConfigMaps.
const maxConcurrentWrites = 16

// ConfigurationFiles holds file contents by ConfigMap and key, where nil is an absent key. It can hold credentials.
type ConfigurationFiles = map[string]map[string]*string

// ReadLiveObjects lists the operator's StatefulSets and ConfigMaps of the installation.
func (e Editor) ReadLiveObjects(ctx context.Context) (LiveObjects, error) {
	var live LiveObjects
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		lister := kube.NewListWatcher(e.Client.Apps.StatefulSets(e.Ref.Namespace), HostSelector(e.Ref))
		_, err := lister.List(ctx, func(obj runtime.Object) {
			live.StatefulSets = append(live.StatefulSets, *obj.(*appsv1.StatefulSet))
		})
		return err
	})
	group.Go(func() error {
		lister := kube.NewListWatcher(e.Client.Core.ConfigMaps(e.Ref.Namespace), HostSelector(e.Ref))
		_, err := lister.List(ctx, func(obj runtime.Object) {
			live.ConfigMaps = append(live.ConfigMaps, *obj.(*corev1.ConfigMap))
		})
		return err
	})
	if err := group.Wait(); err != nil {
		return LiveObjects{}, fmt.Errorf("reading the objects of %s: %w", e.Ref, err)
	}
	return live, nil
}

// ReadFiles returns the present content of each key that files has.
func (live LiveObjects) ReadFiles(files ConfigurationFiles) ConfigurationFiles {
	current := make(ConfigurationFiles, len(files))
	for i := range live.ConfigMaps {
		configMap := &live.ConfigMaps[i]
		if len(files[configMap.Name]) == 0 {
			continue
		}
		current[configMap.Name] = make(map[string]*string)
		for key := range files[configMap.Name] {
			current[configMap.Name][key] = nil
			if content, exists := configMap.Data[key]; exists {
				current[configMap.Name][key] = &content
			}
		}
	}
	return current
}

// WriteConfiguration sets and removes keys of the operator's ConfigMaps. It is idempotent.
func (e Editor) WriteConfiguration(ctx context.Context, files ConfigurationFiles) error {
	type configMapPatch struct {
		Data map[string]*string `json:"data"`
	}
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentWrites)
	for name, data := range files {
		group.Go(func() error {
			return e.Client.PatchObject(ctx, resource, e.Ref.Namespace, name, types.MergePatchType, configMapPatch{Data: data})
		})
	}
	return group.Wait()
}
