package observe

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// objectStores has one store for each watched resource.
type objectStores struct {
	chi, chk       kindStores
	templates      store[*altinity.Resource]
	completedSpecs store[*altinity.Resource] // from each CHI's storage ConfigMap
	nodes          store[cachedNode]
	services       store[serviceTarget]
	claims         store[volumeClaim]
	configMaps     store[recordMetadata]
	budgets        store[disruptionBudget]
}

type kindStores struct {
	resources    store[*altinity.Resource]
	statefulSets store[*altinity.HostStatefulSet]
	pods         store[*safety.Pod]
}

func (s *objectStores) getKindStores(kind safety.Kind) *kindStores {
	if kind == safety.CHK {
		return &s.chk
	}
	return &s.chi
}

// newReflectors returns the reflectors of scope. For an installationScope, the first two are those of the CRDs.
func (c *watchCache) newReflectors(scope watchScope) []anyReflector {
	namespace := scope.namespace
	switch scope.kind {
	case nodeScope:
		return []anyReflector{reflector[*corev1.Node, cachedNode]{
			listWatcher: kube.NewListWatcher(c.client.Core.Nodes(), ""),
			store:       &c.nodes, getOwner: getNamespaceOwner, transform: readCachedNode, isEqual: areNodesEqual,
			onUpdate: namespaceChanged, onAddOrDelete: namespaceChanged,
		}}
	case templateScope:
		return []anyReflector{reflector[*unstructured.Unstructured, *altinity.Resource]{
			listWatcher: kube.NewListWatcher(c.client.Dynamic.Resource(altinity.TemplateResource).Namespace(namespace), ""),
			store:       &c.templates, getOwner: getNamespaceOwner, transform: altinity.DecodeResource,
			onUpdate: allChanged, onAddOrDelete: allChanged,
		}}
	}
	reflectors := []anyReflector{
		c.newResourceReflector(safety.CHI, namespace),
		c.newResourceReflector(safety.CHK, namespace),
	}
	reflectors = append(reflectors, c.newHealthReflectors(namespace)...)
	if c.opts.IncludeRuleInputs {
		reflectors = append(reflectors, c.newRuleReflectors(namespace)...)
	}
	return reflectors
}

func (c *watchCache) newResourceReflector(kind safety.Kind, namespace string) anyReflector {
	return reflector[*unstructured.Unstructured, *altinity.Resource]{
		listWatcher: kube.NewListWatcher(c.client.Dynamic.Resource(altinity.APIs[kind].Resource).Namespace(namespace), ""),
		store:       &c.getKindStores(kind).resources, transform: altinity.DecodeResource,
		getOwner: func(obj metav1.Object) safety.Ref {
			return safety.Ref{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
		},
		onUpdate: installationChanged, onAddOrDelete: installationChanged,
	}
}

// newHealthReflectors returns the reflectors that health evaluation needs, other than those of the CRDs.
func (c *watchCache) newHealthReflectors(namespace string) []anyReflector {
	core := c.client.Core
	reflectors := []anyReflector{
		reflector[*corev1.ConfigMap, *altinity.Resource]{
			listWatcher: kube.NewListWatcher(core.ConfigMaps(namespace), altinity.StorageSelector()),
			store:       &c.completedSpecs, getOwner: altinity.APIs[safety.CHI].GetOwner, transform: altinity.DecodeStorage,
			isEqual: func(a, b *altinity.Resource) bool {
				return a != nil && b != nil && a.ResourceVersion == b.ResourceVersion && a.Generation == b.Generation &&
					a.Spec.TaskID == b.Spec.TaskID // restart suppression changes it
			},
			onUpdate: installationChanged, onAddOrDelete: installationChanged,
		},
		c.newServiceReflector(namespace),
	}
	for _, kind := range altinity.Kinds {
		api, stores := altinity.APIs[kind], c.getKindStores(kind)
		reflectors = append(reflectors,
			reflector[*appsv1.StatefulSet, *altinity.HostStatefulSet]{
				listWatcher: kube.NewListWatcher(c.client.Apps.StatefulSets(namespace), api.Selector()),
				store:       &stores.statefulSets, getOwner: api.GetOwner, transform: api.ReadStatefulSet,
				onUpdate: hostChanged, onAddOrDelete: installationChanged,
				getHostName: func(name string) string { return name },
			},
			reflector[*corev1.Pod, *safety.Pod]{
				listWatcher: kube.NewListWatcher(core.Pods(namespace), api.Selector()),
				store:       &stores.pods, getOwner: api.GetOwner, transform: api.ReadPod,
				onUpdate: hostChanged, onAddOrDelete: hostChanged, getHostName: altinity.HostName,
			})
	}
	return reflectors
}

// newRuleReflectors returns the reflectors that Options.IncludeRuleInputs adds.
func (c *watchCache) newRuleReflectors(namespace string) []anyReflector {
	configMaps := c.client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	return []anyReflector{
		reflector[*corev1.PersistentVolumeClaim, volumeClaim]{
			listWatcher: kube.NewListWatcher(c.client.Core.PersistentVolumeClaims(namespace), ""),
			store:       &c.claims, getOwner: getNamespaceOwner, transform: readVolumeClaim, isEqual: isEqual[volumeClaim],
			onUpdate: namespaceChanged, onAddOrDelete: namespaceChanged,
		},
		reflector[*metav1.PartialObjectMetadata, recordMetadata]{
			listWatcher: kube.NewListWatcher(configMaps.Namespace(namespace), ""),
			store:       &c.configMaps, getOwner: getNamespaceOwner, transform: readRecordMetadata,
			isEqual:  isEqual[recordMetadata],
			onUpdate: metadataChanged, onAddOrDelete: namespaceChanged,
		},
		reflector[*policyv1.PodDisruptionBudget, disruptionBudget]{
			listWatcher: kube.NewListWatcher(c.client.Policy.PodDisruptionBudgets(namespace), ""),
			store:       &c.budgets, getOwner: getNamespaceOwner, transform: readBudget,
			isEqual:  func(a, b disruptionBudget) bool { return a.selector == nil && b.selector == nil },
			onUpdate: namespaceChanged, onAddOrDelete: namespaceChanged,
		},
	}
}

func isEqual[T comparable](a, b T) bool { return a == b }

func readNode(node *corev1.Node) safety.Node {
	return safety.Node{
		Cordoned: node.Spec.Unschedulable, ClockOffset: measureClockOffset(node),
		HasRemovalTaint: slices.ContainsFunc(node.Spec.Taints, isRemovalTaint),
		Unreachable: slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue
		}),
		OutOfService: slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == corev1.TaintNodeOutOfService
		}),
	}
}

type volumeClaim struct {
	volumeName  string
	terminating bool // it is deleted as soon as its pod is
	isLost      bool // its PersistentVolume no longer exists
}

func readVolumeClaim(claim *corev1.PersistentVolumeClaim) volumeClaim {
	return volumeClaim{
		volumeName: claim.Spec.VolumeName, terminating: claim.DeletionTimestamp != nil,
		isLost: claim.Status.Phase == corev1.ClaimLost,
	}
}

// recordMetadata is zero for a ConfigMap that is not a rollout record. Only the existence of those matters.
type recordMetadata struct {
	resourceVersion string
	stopRequest     record.StopRequest
}

func readRecordMetadata(configMap *metav1.PartialObjectMetadata) recordMetadata {
	if !strings.HasPrefix(configMap.Name, kube.ComponentName) {
		return recordMetadata{}
	}
	return recordMetadata{configMap.ResourceVersion, record.ParseStopRequest(configMap.Annotations)}
}

type disruptionBudget struct {
	safety.Budget
	selector                     labels.Selector // nil if the budget is not enforced
	minAvailable, maxUnavailable *intstr.IntOrString
}

func readBudget(pdb *policyv1.PodDisruptionBudget) disruptionBudget {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil || !altinity.IsBudgetEnforced(pdb) {
		return disruptionBudget{}
	}
	return disruptionBudget{
		Name: pdb.Name, PodCount: int(pdb.Status.ExpectedPods), DisruptionsAllowed: int(pdb.Status.DisruptionsAllowed),
		selector: selector, minAvailable: pdb.Spec.MinAvailable, maxUnavailable: pdb.Spec.MaxUnavailable,
	}
}

// scaleToHosts returns the budget for an installation in which it selects hostCount hosts. Percentages round up,
// as in the disruption controller. Parse errors are ignored because the API server has validated both fields.
func (b disruptionBudget) scaleToHosts(hostCount int) safety.Budget {
	podCount := max(b.PodCount, hostCount)
	if b.maxUnavailable != nil {
		b.MaxUnavailable, _ = intstr.GetScaledValueFromIntOrPercent(b.maxUnavailable, podCount, true)
	} else {
		minAvailable, _ := intstr.GetScaledValueFromIntOrPercent(b.minAvailable, podCount, true)
		b.MaxUnavailable = podCount - minAvailable
	}
	return b.Budget
}
