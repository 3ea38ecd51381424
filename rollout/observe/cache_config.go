package observe

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// This file finds the keeper_server sections that hosts mount from the user's own ConfigMaps and Secrets.

// keeperConfigTTL is long, because a server reads its keeper_server section only when it starts.
const keeperConfigTTL = 10 * time.Minute

// keeperConfig holds the Keeper settings of one ConfigMap or Secret, by key. It holds nothing else of that object.
type keeperConfig = map[string]altinity.KeeperSettings

// fetchKeeperConfig returns the previous value with any error, because a member must not vanish after a failed read.
func (c *watchCache) fetchKeeperConfig(ctx context.Context, object dataObject) (keeperConfig, error) {
	files, err := c.readData(ctx, object)
	if err != nil {
		previous, _ := c.keeperConfigs.getLastResult(object)
		return previous.value, err
	}
	return altinity.ParseKeeperSettings(files), nil
}

// getMountedKeeperSettings returns the settings that each of statefulSets mounts. It sends no request.
func (c *watchCache) getMountedKeeperSettings(
	namespace string, statefulSets map[string]*altinity.HostStatefulSet,
) map[string]altinity.KeeperSettings {
	byHost := make(map[string]altinity.KeeperSettings)
	for name, statefulSet := range statefulSets {
		merged := make(altinity.KeeperSettings)
		for _, source := range statefulSet.ConfigSources {
			result, _ := c.keeperConfigs.getLastResult(dataObject{source.Kind, namespace, source.Name})
			source.MergeInto(merged, result.value)
		}
		if len(merged) > 0 {
			byHost[name] = merged
		}
	}
	return byHost
}

// listConfigObjects returns the distinct objects behind the ConfigSources of statefulSets.
func listConfigObjects(namespace string, statefulSets map[string]*altinity.HostStatefulSet) []dataObject {
	objects := make(map[dataObject]bool)
	for _, statefulSet := range statefulSets {
		for _, source := range statefulSet.ConfigSources {
			objects[dataObject{source.Kind, namespace, source.Name}] = true
		}
	}
	return slices.Collect(maps.Keys(objects))
}

// listRelevantConfigObjects returns the objects of the installations in scope, and of those that they use as Keeper.
func (b *snapshotBuilder) listRelevantConfigObjects() map[safety.Ref][]dataObject {
	b.mu.Lock()
	defer b.mu.Unlock()
	objects := make(map[safety.Ref][]dataObject)
	for ref, state := range b.states {
		if !b.isInScope(state) {
			continue
		}
		objects[ref] = state.configObjects
		for _, address := range state.keeperAddresses {
			for _, owner := range b.findOwners(address) {
				objects[owner.installation.Ref] = owner.configObjects
			}
		}
	}
	return objects
}

// refreshKeeperConfigs reads the objects whose result has expired, and rebuilds each installation whose Keeper
// settings have changed. A forbidden object is a warning; cannot-return blocks a host that requires it.
func (b *snapshotBuilder) refreshKeeperConfigs(ctx context.Context) error {
	var firstErr error
	for ref, objects := range b.listRelevantConfigObjects() {
		for _, object := range objects {
			_, err := b.cache.keeperConfigs.getOrFetch(ctx, object)
			if apierrors.IsForbidden(err) {
				b.cache.addWarning(object.kind + " " + object.name + " of " + ref.String() +
					" cannot be read, so a keeper_server section in it is not detected")
			} else if kube.IsTransient(err) {
				firstErr = cmp.Or(firstErr, err)
			}
		}
		if len(objects) > 0 && b.hasOutdatedKeeperSettings(ref) {
			b.applyChange(change{kind: installationChanged, ref: ref})
		}
	}
	return firstErr
}

func (b *snapshotBuilder) hasOutdatedKeeperSettings(ref safety.Ref) bool {
	spec := b.getSpec(ref)
	current := b.cache.getMountedKeeperSettings(ref.Namespace, b.cache.chi.statefulSets.listOwnedBy(ref))
	return spec != nil && !maps.EqualFunc(spec.MountedKeeperSettings, current, maps.Equal)
}
