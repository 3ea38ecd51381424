package operator

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// newSelector returns the installation's labels, plus pairs, which alternates unprefixed keys and values.
func (r *resource) newSelector(pairs ...string) labels.Set {
	selector := labels.Set{}
	pairs = append([]string{"app", "chop", "namespace", r.Namespace, r.kind.ShortName, r.Name}, pairs...)
	for pair := range slices.Chunk(pairs, 2) {
		selector[r.kind.Label(pair[0])] = pair[1]
	}
	return selector
}

func (r *resource) newHostSelector(h Host, pairs ...string) labels.Set {
	return r.newSelector(append([]string{"cluster", h.Cluster, "shard", h.Shard, "replica", h.Replica}, pairs...)...)
}

// newInheritedMeta copies the labels and annotations of the resource, as the operator does for every object.
func (r *resource) newInheritedMeta(name string, own labels.Set) metav1.ObjectMeta {
	annotations := maps.Clone(r.Annotations)
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	return metav1.ObjectMeta{Name: name, Labels: labels.Merge(r.Labels, own), Annotations: annotations}
}

func (r *resource) newOwnedMeta(name string, own labels.Set) metav1.ObjectMeta {
	meta := r.newInheritedMeta(name, own)
	meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(r, r.raw.GroupVersionKind())}
	return meta
}

func (r *resource) formatHostConfigName(h Host) string {
	return r.formatObjectName("deploy-confd") + h.Name[len(r.formatObjectName()):]
}

func (r *resource) newConfigMap(name, role string, data map[string]string) *corev1.ConfigMap {
	prefix := map[*Kind]string{CHI: "Chi", CHK: "Chk"}[r.kind]
	return &corev1.ConfigMap{ObjectMeta: r.newOwnedMeta(name, r.newSelector("ConfigMap", prefix+role)), Data: data}
}

func (r *resource) newHostConfigMap(h Host) *corev1.ConfigMap {
	meta := r.newOwnedMeta(r.formatHostConfigName(h), r.newHostSelector(h, "ConfigMap", "Host"))
	return &corev1.ConfigMap{ObjectMeta: meta, Data: h.configuration.generateFiles("conf.d")}
}

func (r *resource) newService(meta metav1.ObjectMeta, selector labels.Set) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: meta, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: selector},
	}
	for _, port := range r.kind.ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: port.Name, Port: port.ContainerPort})
	}
	return service
}

func (r *resource) newEntryService() *corev1.Service {
	meta := r.newOwnedMeta(r.kind.service+"-"+r.Name, r.newSelector("Service", r.kind.ShortName))
	return r.newService(meta, r.newSelector("ready", "yes"))
}

func (r *resource) newHostService(h Host) *corev1.Service {
	service := r.newService(r.newOwnedMeta(h.Name, r.newHostSelector(h, "Service", "host")), r.newHostSelector(h))
	service.Spec.PublishNotReadyAddresses = true
	if r.kind == CHI {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, CHI.Label("ready"), "yes")
	}
	return service
}

func (r *resource) newDisruptionBudget(clusterName string) *policyv1.PodDisruptionBudget {
	selector := r.newSelector("cluster", clusterName)
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: r.newOwnedMeta(r.formatObjectName(clusterName), selector),
		Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: selector},
		},
	}
}

// newStatefulSet returns the desired StatefulSet of h, with its hash in the object-version label.
func (r *resource) newStatefulSet(h Host) (*appsv1.StatefulSet, error) {
	statefulSet := &appsv1.StatefulSet{
		ObjectMeta: r.newOwnedMeta(h.Name, r.newHostSelector(h)),
		Spec: appsv1.StatefulSetSpec{
			Replicas:       new(int32(1)),
			ServiceName:    h.Name,
			Selector:       &metav1.LabelSelector{MatchLabels: r.newHostSelector(h)},
			UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.RollingUpdateStatefulSetStrategyType},
			Template:       r.newPodTemplate(h),
		},
	}
	if isTrue(r.Spec.Stop) {
		*statefulSet.Spec.Replicas = 0
	}
	for _, claim := range r.listMountedClaims(&statefulSet.Spec.Template.Spec) {
		statefulSet.Spec.VolumeClaimTemplates = append(statefulSet.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{
			ObjectMeta: r.newInheritedMeta(claim.Name, r.newHostSelector(h)), Spec: claim.Spec,
		})
	}
	text, err := json.Marshal(statefulSet)
	if err != nil {
		return nil, err
	}
	hash := sha256.Sum256(text)
	statefulSet.Labels[r.kind.Label("object-version")] = hex.EncodeToString(hash[:20])
	return statefulSet, nil
}
