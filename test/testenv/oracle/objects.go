package oracle

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// ObserveStatefulSet checks a change to a StatefulSet. after is nil for a deletion.
func (o *Oracle) ObserveStatefulSet(before, after *appsv1.StatefulSet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	removed := after == nil || after.DeletionTimestamp != nil || *after.Spec.Replicas < *before.Spec.Replicas
	if before.DeletionTimestamp == nil && removed {
		o.recordViolation(StatefulSetRemoved, before.Name)
	}
}

// ObserveClaim checks a change to a volume claim. after is nil for a deletion.
func (o *Oracle) ObserveClaim(before, after *corev1.PersistentVolumeClaim) {
	o.mu.Lock()
	defer o.mu.Unlock()
	bound := before.Spec.VolumeName != ""
	if after == nil || after.DeletionTimestamp != nil || bound && !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		// A claim is named TEMPLATE-HOST-0.
		_, host, _ := strings.Cut(strings.TrimSuffix(before.Name, "-0"), "-")
		o.recordViolation(VolumeModified, host)
	}
}

// CheckFinalState returns the violations in the state after a finished run, except the allowed ones.
func (o *Oracle) CheckFinalState(statefulSets []appsv1.StatefulSet, pods []corev1.Pod) []Violation {
	var found []Violation
	byHost := map[string]*corev1.Pod{}
	for i := range pods {
		p := &pods[i]
		if p.DeletionTimestamp == nil {
			byHost[getHostName(p)] = p
		}
	}
	for i := range statefulSets {
		statefulSet := &statefulSets[i]
		if statefulSet.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
			found = append(found, Violation{LeftOnDelete, statefulSet.Name})
		}
		p := byHost[statefulSet.Name]
		if p != nil && !hasReadyLabel(p) {
			found = append(found, Violation{LeftOutOfService, statefulSet.Name})
		}
		if p != nil && !runsTemplate(p, statefulSet) {
			found = append(found, Violation{LeftStaleTemplate, statefulSet.Name})
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.removeAllowed(found)
}

// runsTemplate compares the containers as well as the revision, since the controller's status may lag.
func runsTemplate(p *corev1.Pod, statefulSet *appsv1.StatefulSet) bool {
	statusIsCurrent := statefulSet.Status.ObservedGeneration == statefulSet.Generation
	if statusIsCurrent && p.Labels[appsv1.StatefulSetRevisionLabel] != statefulSet.Status.UpdateRevision {
		return false
	}
	hasSameImage := func(actual, expected corev1.Container) bool { return actual.Image == expected.Image }
	return slices.EqualFunc(p.Spec.Containers, statefulSet.Spec.Template.Spec.Containers, hasSameImage)
}
