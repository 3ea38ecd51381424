package observe

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// serviceTarget is what a Service leads to. At most one field is set.
type serviceTarget struct {
	owner    safety.Ref // of one of the operator's Services
	selector labels.Set // of any other Service
}

func readServiceTarget(service *corev1.Service) serviceTarget {
	for _, kind := range altinity.Kinds {
		if owner := altinity.APIs[kind].GetOwner(service); owner.Name != "" {
			return serviceTarget{owner: owner}
		}
	}
	return serviceTarget{selector: service.Spec.Selector}
}

// newServiceReflector has no label selector, because a Service of the user's own can also give a host its name,
// or lead to a Keeper.
func (c *watchCache) newServiceReflector(namespace string) anyReflector {
	return reflector[*corev1.Service, serviceTarget]{
		listWatcher: kube.NewListWatcher(c.client.Core.Services(namespace), ""),
		store:       &c.services, getOwner: getNamespaceOwner, transform: readServiceTarget,
		isEqual:  func(a, b serviceTarget) bool { return a.owner == b.owner && maps.Equal(a.selector, b.selector) },
		onUpdate: servicesChanged, onAddOrDelete: servicesChanged,
	}
}

// findOwners returns the CHKs and CHIs that address resolves to, sorted.
func (b *snapshotBuilder) findOwners(address altinity.KeeperAddress) []*installationState {
	target := serviceTarget{owner: safety.Ref{Kind: safety.CHK, Namespace: address.Namespace, Name: address.Name}}
	if address.Service != "" {
		target, _ = b.cache.services.get(newNamespaceOwner(address.Namespace), address.Service)
	}
	if owner := b.states[target.owner]; owner != nil {
		return []*installationState{owner}
	}
	if len(target.selector) == 0 {
		return nil
	}
	return slices.DeleteFunc(b.listStates(), func(state *installationState) bool {
		return state.installation.Namespace != address.Namespace || !selectsHost(target.selector, &state.installation)
	})
}

func selectsHost(selector labels.Set, installation *safety.Installation) bool {
	for _, h := range installation.Hosts() {
		if h.Pod != nil && selector.AsSelectorPreValidated().Matches(labels.Set(h.Pod.Labels)) {
			return true
		}
	}
	return false
}
