package altinity

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// HostStatefulSet is a host's StatefulSet and its position in the layout.
type HostStatefulSet struct {
	Position
	safety.StatefulSet
	creationTime time.Time
	userSecrets  []string
	// ConfigSources lists the user's own objects from which the server may read configuration.
	ConfigSources []ConfigSource
}

// ReadStatefulSet converts a StatefulSet to the safety model.
func (a API) ReadStatefulSet(sts *appsv1.StatefulSet) *HostStatefulSet {
	pod := &sts.Spec.Template.Spec
	statefulSet := safety.StatefulSet{
		UID: string(sts.UID), ResourceVersion: sts.ResourceVersion, Service: sts.Spec.ServiceName,
		Replicas:     ptr.Deref(sts.Spec.Replicas, 1),
		Containers:   a.readContainers(pod),
		TemplateHash: render.HashTemplate(&sts.Spec.Template),
		GracePeriod:  getGracePeriod(pod),
	}
	statefulSet.ScaledToZeroTime = getScaledToZeroTime(sts)
	statefulSet.Unready = sts.Status.ReadyReplicas != statefulSet.Replicas
	if sts.Status.ObservedGeneration >= sts.Generation {
		statefulSet.Revision = sts.Status.UpdateRevision
	}
	if sts.DeletionTimestamp != nil {
		statefulSet.Replicas = 0 // a terminating StatefulSet creates no pod
	}
	if sts.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		// The annotation is absent if a third party set OnDelete.
		_ = json.Unmarshal([]byte(sts.Annotations[previousContainersAnnotation]), &statefulSet.PreviousContainers)
	}

	claims := make(map[string]string) // claim names by volume name
	for _, volume := range pod.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims[volume.Name] = volume.PersistentVolumeClaim.ClaimName
		}
	}
	for _, template := range sts.Spec.VolumeClaimTemplates {
		claims[template.Name] = template.Name + "-" + PodName(sts.Name)
	}
	statefulSet.Claims = slices.Sorted(maps.Values(claims))
	statefulSet.ConfigMaps, statefulSet.Secrets = listRequiredObjects(pod)
	statefulSet.Keys = listRequiredKeys(pod)
	statefulSet.Placement = readTemplatePlacement(pod)
	var userSecrets []string
	server := a.findServerContainer(pod)
	if server != nil {
		statefulSet.RestartProbe, userSecrets = getRestartProbe(server), listMountedUserSecrets(server)
		for _, mount := range server.VolumeMounts {
			volume := safety.Volume{MountPath: path.Clean(mount.MountPath), Persistent: claims[mount.Name] != ""}
			volume.IsHostPath = !volume.Persistent && isHostPathVolume(pod, mount.Name)
			statefulSet.Volumes = append(statefulSet.Volumes, volume)
		}
	}
	return &HostStatefulSet{
		a.getPosition(sts), statefulSet, sts.CreationTimestamp.Time, userSecrets,
		a.listConfigSources(pod),
	}
}

// findServerContainer returns the container with the operator's default name, or else the first one.
func (a API) findServerContainer(pod *corev1.PodSpec) *corev1.Container {
	if len(pod.Containers) == 0 {
		return nil
	}
	i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == a.serverContainerName })
	return &pod.Containers[max(0, i)]
}

func (a API) readContainers(pod *corev1.PodSpec) []safety.Container {
	var containers []safety.Container
	for i, c := range slices.Concat(pod.Containers, pod.InitContainers) {
		isInit := i >= len(pod.Containers)
		containers = append(containers, safety.Container{
			Name: c.Name, IsInit: isInit, IsServer: !isInit && c.Name == a.findServerContainer(pod).Name,
			Image: c.Image, PullPolicy: c.ImagePullPolicy, Requests: c.Resources.Requests, Limits: c.Resources.Limits,
		})
	}
	return containers
}

func getGracePeriod(pod *corev1.PodSpec) time.Duration {
	seconds := ptr.Deref(pod.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return time.Duration(seconds) * time.Second
}

func getRestartProbe(server *corev1.Container) safety.KubeletProbe {
	name, probe := "startup", server.StartupProbe
	if probe == nil {
		name, probe = "liveness", server.LivenessProbe
	}
	if probe == nil {
		return safety.KubeletProbe{}
	}
	seconds := probe.InitialDelaySeconds + cmp.Or(probe.PeriodSeconds, 10)*cmp.Or(probe.FailureThreshold, 3)
	return safety.KubeletProbe{Name: name, FailureTimeout: time.Duration(seconds) * time.Second}
}

// listRequiredObjects returns the ConfigMaps and Secrets without which the pod cannot start.
func listRequiredObjects(pod *corev1.PodSpec) (configMaps, secrets []string) {
	addRequired := func(list *[]string, name string, optional *bool) {
		if !ptr.Deref(optional, false) && !slices.Contains(*list, name) {
			*list = append(*list, name)
		}
	}
	for _, volume := range pod.Volumes {
		if volume.ConfigMap != nil {
			addRequired(&configMaps, volume.ConfigMap.Name, volume.ConfigMap.Optional)
		}
		if volume.Secret != nil {
			addRequired(&secrets, volume.Secret.SecretName, volume.Secret.Optional)
		}
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if source.ConfigMap != nil {
				addRequired(&configMaps, source.ConfigMap.Name, source.ConfigMap.Optional)
			}
			if source.Secret != nil {
				addRequired(&secrets, source.Secret.Name, source.Secret.Optional)
			}
		}
	}
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, env := range c.Env {
			source := ptr.Deref(env.ValueFrom, corev1.EnvVarSource{})
			if source.ConfigMapKeyRef != nil {
				addRequired(&configMaps, source.ConfigMapKeyRef.Name, source.ConfigMapKeyRef.Optional)
			}
			if source.SecretKeyRef != nil {
				addRequired(&secrets, source.SecretKeyRef.Name, source.SecretKeyRef.Optional)
			}
		}
		for _, source := range c.EnvFrom {
			if source.ConfigMapRef != nil {
				addRequired(&configMaps, source.ConfigMapRef.Name, source.ConfigMapRef.Optional)
			}
			if source.SecretRef != nil {
				addRequired(&secrets, source.SecretRef.Name, source.SecretRef.Optional)
			}
		}
	}
	return configMaps, secrets
}

// IsBudgetEnforced reports whether the plugin enforces budget. The operator's own budget spans all shards and does not
// reflect their availability, so it is enforced only if maxUnavailable is 0.
func IsBudgetEnforced(budget *policyv1.PodDisruptionBudget) bool {
	for _, a := range APIs {
		if budget.Labels[a.getLabelKey("app")] == "chop" {
			return budget.Spec.MaxUnavailable != nil && budget.Spec.MaxUnavailable.String() == "0"
		}
	}
	return true
}
