package operator

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// findServerContainer returns the container with the default name, or else the first one.
func (r *resource) findServerContainer(pod *corev1.PodSpec) *corev1.Container {
	return &pod.Containers[max(0, slices.IndexFunc(pod.Containers, r.hasDefaultName))]
}

func (r *resource) hasDefaultName(c corev1.Container) bool { return c.Name == r.kind.container }

// newPodTemplate does not support zone, podDistribution, macros or files from Secrets. Of several pod templates with
// one name it uses the first.
func (r *resource) newPodTemplate(h Host) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{ObjectMeta: r.newInheritedMeta(h.Name, r.newHostSelector(h, "ready", "yes"))}
	i := slices.IndexFunc(r.Spec.Templates.Pods, func(t podTemplate) bool { return t.Name == h.templates.Pod })
	if i >= 0 {
		t := r.Spec.Templates.Pods[i]
		template.Name, template.Spec = t.Name, *t.Spec.DeepCopy()
		template.Labels = labels.Merge(template.Labels, t.Metadata.Labels)
		template.Annotations = labels.Merge(template.Annotations, t.Metadata.Annotations)
	}
	pod := &template.Spec
	if len(pod.Containers) == 0 || r.kind == CHK && !slices.ContainsFunc(pod.Containers, r.hasDefaultName) {
		pod.Containers = append(pod.Containers, corev1.Container{Name: r.kind.container, Image: r.kind.image + ":latest"})
	}
	pod.HostAliases = slices.Insert(pod.HostAliases, 0, corev1.HostAlias{IP: "127.0.0.1", Hostnames: []string{h.Name}})
	r.completeServerContainer(r.findServerContainer(pod))

	for _, mount := range []corev1.VolumeMount{
		{Name: r.formatObjectName("common-configd"), MountPath: r.kind.configDirectory + "/" + r.kind.commonDirectory + "/"},
		{Name: r.formatObjectName("common-usersd"), MountPath: r.kind.configDirectory + "/users.d/"},
		{Name: r.formatHostConfigName(h), MountPath: r.kind.configDirectory + "/conf.d/"},
	} {
		mountInAllContainers(pod, mount)
		pod.Volumes = append(pod.Volumes, corev1.Volume{
			Name: mount.Name, ConfigMap: &corev1.ConfigMapVolumeSource{Name: mount.Name},
		})
	}
	if h.templates.Data != "" {
		mountInAllContainers(pod, corev1.VolumeMount{Name: h.templates.Data, MountPath: r.kind.dataDirectory})
	}
	return template
}

func (r *resource) completeServerContainer(server *corev1.Container) {
	for _, port := range r.kind.ports {
		i := slices.IndexFunc(server.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.Name })
		if i < 0 {
			server.Ports = append(server.Ports, port)
		} else {
			server.Ports[i].ContainerPort = port.ContainerPort
		}
	}
	liveness, readiness := r.newDefaultProbes()
	if server.LivenessProbe == nil {
		server.LivenessProbe = liveness
	}
	if server.ReadinessProbe == nil {
		server.ReadinessProbe = readiness
	}
	config := r.Spec.Configuration
	env := slices.Concat(config.Users.listSecretEnv("USERS"), config.Settings.listSecretEnv("SETTINGS"))
	if r.kind == CHK {
		env = append(env, corev1.EnvVar{Name: "CLICKHOUSE_DATA_DIR", Value: r.kind.dataDirectory})
	} else if len(server.Command) == 0 {
		env = append(env, corev1.EnvVar{Name: "CLICKHOUSE_SKIP_USER_SETUP", Value: "1"})
	}
	for _, variable := range env {
		if !slices.ContainsFunc(server.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }) {
			server.Env = append(server.Env, variable)
		}
	}
}

// mountInAllContainers skips a container that already uses the volume or the path.
func mountInAllContainers(pod *corev1.PodSpec, mount corev1.VolumeMount) {
	isConflicting := func(m corev1.VolumeMount) bool { return m.Name == mount.Name || m.MountPath == mount.MountPath }
	for i, c := range pod.Containers {
		if !slices.ContainsFunc(c.VolumeMounts, isConflicting) {
			pod.Containers[i].VolumeMounts = append(pod.Containers[i].VolumeMounts, mount)
		}
	}
}

// listMountedClaims returns the volume claim templates that a container of pod mounts, and that no volume hides.
func (r *resource) listMountedClaims(pod *corev1.PodSpec) []claimTemplate {
	return slices.DeleteFunc(slices.Clone(r.Spec.Templates.Claims), func(claim claimTemplate) bool {
		isMounted := slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == claim.Name })
		})
		return !isMounted || slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
	})
}

// copyKubectlAnnotations keeps an annotation such as that of `kubectl rollout restart`.
func copyKubectlAnnotations(from, to *corev1.PodTemplateSpec) {
	kept := maps.Clone(from.Annotations)
	maps.DeleteFunc(kept, func(key, _ string) bool { return !strings.HasPrefix(key, "kubectl.kubernetes.io/") })
	to.Annotations = labels.Merge(to.Annotations, kept)
}

func (r *resource) newDefaultProbes() (liveness, readiness *corev1.Probe) {
	if r.kind == CHK {
		command := []string{"bash", "-c", "echo ruok | nc 127.0.0.1 2181"}
		ruok := corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: command}}
		ready := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(9182)}}
		return &corev1.Probe{ProbeHandler: ruok, InitialDelaySeconds: 5, PeriodSeconds: 5, FailureThreshold: 12},
			&corev1.Probe{ProbeHandler: ready, InitialDelaySeconds: 5, PeriodSeconds: 5, FailureThreshold: 12}
	}
	return NewPingProbe(60, 3, 10), NewPingProbe(10, 3, 3)
}

// NewPingProbe returns a kubelet probe of ClickHouse's /ping. delay and period are in seconds.
func NewPingProbe(delay, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		HTTPGet:             &corev1.HTTPGetAction{Path: "/ping", Port: intstr.FromString("http")},
		InitialDelaySeconds: delay, PeriodSeconds: period, FailureThreshold: failures,
	}
}
