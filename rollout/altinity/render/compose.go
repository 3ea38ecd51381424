package render

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The indexes of a container's probes.
const (
	startupProbe = iota
	livenessProbe
	readinessProbe
	probeCount
)

var probeFields = [probeCount]string{"startupProbe", "livenessProbe", "readinessProbe"}

func getProbeFields(c *corev1.Container) [probeCount]**corev1.Probe {
	return [probeCount]**corev1.Probe{&c.StartupProbe, &c.LivenessProbe, &c.ReadinessProbe}
}

func indexContainer(containers []corev1.Container, name string) int {
	return slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
}

func indexEnv(env []corev1.EnvVar, name string) int {
	return slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == name })
}

func hasVolume(pod *corev1.PodSpec, name string) bool {
	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name })
}

// getTemplate returns the host's pod template, or an empty one with the name that the operator gives its default.
func (h *Host) getTemplate() *PodTemplate {
	if h.Template == nil {
		return &PodTemplate{Name: h.StatefulSetName}
	}
	return h.Template
}

// indexServer returns the index of the server among the declared containers, or -1 if the operator adds its own.
func (h *Host) indexServer(usesFirstContainer bool) int {
	containers := h.getTemplate().Spec.Containers
	i := indexContainer(containers, h.getProduct().containerName)
	if i < 0 && len(containers) > 0 && (h.Address.Kind == safety.CHI || usesFirstContainer) {
		return 0
	}
	return i
}

// HasServerCommand reports whether the host's pod template overrides the entry point of the server container.
func (h *Host) HasServerCommand() bool {
	i := h.indexServer(false)
	return i >= 0 && len(h.Template.Spec.Containers[i].Command) > 0
}

// compose returns the pod template that the operator generates from h, with the API server's defaults applied.
func (h *Host) compose(added *additions) *corev1.PodTemplateSpec {
	declared := h.getTemplate()
	template := &corev1.PodTemplateSpec{Name: declared.Name, Spec: *declared.Spec.DeepCopy()}
	h.composeMetadata(template, added)

	pod := &template.Spec
	h.Address.expandAffinity(pod.Affinity)
	setDefault(&pod.TerminationGracePeriodSeconds, cmp.Or(added.gracePeriod, new(int64(stockGracePeriod))))
	if added.dropsHostAliases {
		pod.HostAliases = nil
	}
	loopback := corev1.HostAlias{IP: "127.0.0.1", Hostnames: []string{h.ServiceName}}
	pod.HostAliases = slices.Insert(pod.HostAliases, 0, loopback)

	serverIndex := h.indexServer(added.usesFirstContainer)
	if serverIndex < 0 {
		serverIndex = len(pod.Containers)
		pod.Containers = append(pod.Containers, h.newStockServerContainer())
	}
	h.composeServer(&pod.Containers[serverIndex], added)
	if h.Address.Kind == safety.CHI && h.LogClaim != "" && indexContainer(pod.Containers, logContainerName) < 0 {
		pod.Containers = append(pod.Containers, *cmp.Or(added.logContainer, newStockLogContainer()))
	}
	h.composeVolumes(pod, added)

	template = template.DeepCopy() // setPodDefaults must not modify what h and added share
	setPodDefaults(&template.Spec)
	return template
}

func (h *Host) composeMetadata(template *corev1.PodTemplateSpec, added *additions) {
	declared := h.getTemplate().Metadata
	template.Labels = h.Address.mergeAndExpand(added.labels, h.Labels, declared.Labels)
	// With label.appendScope, these labels depend on podDistribution.
	prefix := h.getProduct().labelPrefix + "clusterScopeCycle"
	if _, hasScopeLabels := added.labels[prefix+"Size"]; hasScopeLabels {
		template.Labels[prefix+"Size"] = strconv.Itoa(h.Address.CycleSize)
		template.Labels[prefix+"Index"] = h.Address.ExpandMacros("{clusterScopeCycleIndex}")
		template.Labels[prefix+"Offset"] = h.Address.ExpandMacros("{clusterScopeCycleOffset}")
	}
	template.Annotations = h.Address.mergeAndExpand(h.Annotations, declared.Annotations)
	maps.Copy(template.Annotations, added.kubectlAnnotations)
}

// mergeAndExpand returns the union of layers, in which the last takes precedence, with macros replaced.
func (a Address) mergeAndExpand(layers ...map[string]string) map[string]string {
	merged := make(map[string]string)
	for _, layer := range layers {
		for key, value := range layer {
			merged[a.ExpandMacros(key)] = a.ExpandMacros(value)
		}
	}
	return merged
}

func (h *Host) composeServer(server *corev1.Container, added *additions) {
	stock := h.newStockProbes()
	for i, field := range getProbeFields(server) {
		switch {
		case *field != nil, i == startupProbe && !h.HasStartupProbe:
			continue
		case added.probes[i].isKnown:
			*field = added.probes[i].value
		default:
			*field = stock[i]
		}
	}
	for _, port := range h.Ports {
		i := slices.IndexFunc(server.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.Name })
		if i < 0 {
			server.Ports = append(server.Ports, port)
		} else {
			server.Ports[i].ContainerPort, server.Ports[i].HostPort = port.ContainerPort, 0
		}
	}
	server.Env = append(server.Env, h.listAddedEnv(server.Env, added)...)
	if h.IsTroubleshoot {
		if len(server.Command) == 0 {
			server.Command = []string{"/bin/sh", "-c", "/entrypoint.sh"}
		}
		server.Command[len(server.Command)-1] += " || sleep 1800"
		server.LivenessProbe, server.ReadinessProbe = nil, nil
	}
}

// listAddedEnv returns the variables that the operator appends to declared.
func (h *Host) listAddedEnv(declared []corev1.EnvVar, added *additions) []corev1.EnvVar {
	var env []corev1.EnvVar
	for _, variable := range slices.Concat(h.Env, added.unexpectedEnv) {
		isShadowed := indexEnv(declared, variable.Name) >= 0 || indexEnv(env, variable.Name) >= 0
		if isShadowed || slices.Contains(added.omittedEnvNames, variable.Name) {
			continue
		}
		if i := indexEnv(added.env, variable.Name); i >= 0 && !strings.HasPrefix(variable.Name, secretEnvPrefix) {
			variable = added.env[i]
		}
		env = append(env, variable)
	}
	// The live order is the running operator's, and applies if no variable is new.
	if !slices.ContainsFunc(env, func(v corev1.EnvVar) bool { return indexEnv(added.env, v.Name) < 0 }) {
		slices.SortStableFunc(env, func(a, b corev1.EnvVar) int {
			return indexEnv(added.env, a.Name) - indexEnv(added.env, b.Name)
		})
	}
	return env
}

func (h *Host) composeVolumes(pod *corev1.PodSpec, added *additions) {
	mounts := h.listStockConfigMounts()
	for _, mount := range mounts {
		source := &corev1.ConfigMapVolumeSource{Name: mount.Name}
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: mount.Name, ConfigMap: source})
	}
	for _, file := range h.SecretFiles {
		pod.Volumes = append(pod.Volumes, file.Volume)
		mounts = append(mounts, file.Mount)
	}
	mounts = append(mounts, h.listStockClaimMounts()...)
	for _, mount := range mounts {
		mount.MountPath = cmp.Or(added.mountPaths[mount.Name], mount.MountPath)
		isConflicting := func(m corev1.VolumeMount) bool { return m.Name == mount.Name || m.MountPath == mount.MountPath }
		for i := range pod.Containers {
			c := &pod.Containers[i]
			if !slices.ContainsFunc(c.VolumeMounts, isConflicting) {
				c.VolumeMounts = append(slices.Clip(c.VolumeMounts), mount)
			}
		}
	}
	for _, name := range h.ListMountedClaims(pod) {
		if h.Claims[name] == ProvisionerOperator {
			source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name + "-" + h.StatefulSetName + "-0"}
			pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, PersistentVolumeClaim: source})
		}
	}
}

func (h *Host) listStockClaimMounts() []corev1.VolumeMount {
	mounts := []corev1.VolumeMount{
		{Name: h.DataClaim, MountPath: h.getProduct().dataPath}, {Name: h.LogClaim, MountPath: h.getProduct().logPath},
	}
	return slices.DeleteFunc(mounts, func(mount corev1.VolumeMount) bool { return mount.Name == "" })
}

// ListMountedClaims returns the volume claim templates that the containers of pod mount, in the operator's order. A
// volume of the host's pod template hides the claim template of the same name.
func (h *Host) ListMountedClaims(pod *corev1.PodSpec) []string {
	var names []string
	for _, c := range pod.Containers {
		for _, mount := range c.VolumeMounts {
			isClaim := h.Claims[mount.Name] != "" && !hasVolume(&h.getTemplate().Spec, mount.Name)
			if isClaim && !slices.Contains(names, mount.Name) {
				names = append(names, mount.Name)
			}
		}
	}
	return names
}
