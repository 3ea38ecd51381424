package render

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	kubectlAnnotationPrefix = "kubectl.kubernetes.io/"
	// operatorEnvPrefix begins the name of each variable that the operator sets, apart from those for Secrets.
	operatorEnvPrefix = "CLICKHOUSE_"
)

// additions is the operator's part of a live pod template.
type additions struct {
	operatorDefaults
	labels             map[string]string
	kubectlAnnotations map[string]string
	// env holds the server's variables that are not declared, in the live order.
	env []corev1.EnvVar
	// unexpectedEnv and omittedEnvNames are how the running operator's variables differ from Host.Env.
	unexpectedEnv   []corev1.EnvVar
	omittedEnvNames []string
	// mountPaths holds the operator's mounts that are not at the stock path, by volume name.
	mountPaths       map[string]string
	dropsHostAliases bool
	// usesFirstContainer reports that the operator takes a Keeper container with another name for the server.
	usesFirstContainer bool
	// assumptionCount is the number of live values that are attributed to the operator although a spec could have
	// declared them. Among the candidates that explain a template, the one with the lowest count is the right one.
	assumptionCount int
}

// operatorDefaults holds the values that the operator uses where a pod template has none. A value is unknown if the
// template that it was read from declares its own.
type operatorDefaults struct {
	gracePeriod  *int64
	logContainer *corev1.Container
	probes       [probeCount]defaultProbe
}

// defaultProbe has a nil value if the operator is known to add no such probe.
type defaultProbe struct {
	isKnown bool
	value   *corev1.Probe
}

func (d *operatorDefaults) fillFrom(other operatorDefaults) {
	setDefault(&d.gracePeriod, other.gracePeriod)
	setDefault(&d.logContainer, other.logContainer)
	for i, probe := range other.probes {
		setDefault(&d.probes[i], probe)
	}
}

// extractor reads the additions from live, assuming that the operator generated it from host. It skips the fields that
// a third party has written.
type extractor struct {
	additions
	host   *Host
	live   *corev1.PodTemplateSpec
	owners *fieldOwners
}

func extractAdditions(host *Host, live *corev1.PodTemplateSpec, owners *fieldOwners) *additions {
	e := &extractor{host: host, live: live, owners: owners}
	e.extractMetadata()
	e.extractPodFields()
	declared := e.findDeclaredServer()
	if i := indexContainer(live.Spec.Containers, declared.Name); i >= 0 {
		server := &live.Spec.Containers[i]
		e.extractProbes(declared, server)
		e.extractEnv(declared, server)
		e.extractMountPaths(declared, server)
	}
	return new(e.additions)
}

func (e *extractor) isExternal(path fieldPath) bool { return e.owners.findThirdParty(path) != "" }

func (e *extractor) extractMetadata() {
	e.labels, e.kubectlAnnotations = make(map[string]string), make(map[string]string)
	for key, value := range e.live.Labels {
		_, isInherited := e.host.Labels[key]
		_, isDeclared := e.host.getTemplate().Metadata.Labels[key]
		if !strings.HasPrefix(key, e.host.getProduct().labelPrefix) {
			continue
		}
		if isInherited || isDeclared {
			e.assumptionCount-- // this candidate accounts for a label that the others attribute to the operator
			continue
		}
		e.labels[key] = value
	}
	for key, value := range e.live.Annotations {
		if strings.HasPrefix(key, kubectlAnnotationPrefix) {
			e.kubectlAnnotations[key] = value
		}
	}
}

func (e *extractor) extractPodFields() {
	declared, live := &e.host.getTemplate().Spec, &e.live.Spec
	if declared.TerminationGracePeriodSeconds == nil {
		e.assumptionCount++
		if !e.isExternal(newFieldPath("spec", "terminationGracePeriodSeconds")) {
			e.gracePeriod = live.TerminationGracePeriodSeconds
		}
	}
	if len(declared.HostAliases) > 0 && len(live.HostAliases) == 1 {
		e.dropsHostAliases = true
		e.assumptionCount++
	}
	i := indexContainer(live.Containers, logContainerName)
	if i >= 0 && indexContainer(declared.Containers, logContainerName) < 0 {
		e.assumptionCount++
		if !e.isExternal(newContainerPath(logContainerName)) {
			c := live.Containers[i]
			e.logContainer = &corev1.Container{Name: c.Name, Image: c.Image, Command: c.Command, Args: c.Args}
		}
	}
}

// findDeclaredServer returns the server container before the operator's additions.
func (e *extractor) findDeclaredServer() *corev1.Container {
	if e.host.indexServer(false) < 0 && indexContainer(e.live.Spec.Containers, e.host.getProduct().containerName) < 0 {
		e.usesFirstContainer = true
		e.assumptionCount++
	}
	i := e.host.indexServer(e.usesFirstContainer)
	if i < 0 {
		return new(e.host.newStockServerContainer())
	}
	return &e.host.Template.Spec.Containers[i]
}

func (e *extractor) extractProbes(declared, live *corev1.Container) {
	liveProbes := getProbeFields(live)
	for i, field := range getProbeFields(declared) {
		if *field != nil || i == startupProbe && !e.host.HasStartupProbe {
			continue
		}
		e.assumptionCount++
		probe := *liveProbes[i]
		// Every operator version adds these probes to ClickHouse, so a third party has removed a missing one.
		isRemoved := probe == nil && e.host.Address.Kind == safety.CHI
		if !isRemoved && !e.isExternal(newContainerPath(live.Name).withField(probeFields[i])) {
			e.probes[i] = defaultProbe{isKnown: true, value: probe}
		}
	}
}

func (e *extractor) extractEnv(declared, live *corev1.Container) {
	for _, variable := range live.Env {
		path := newContainerPath(live.Name).withField("env").withNamedElement(variable.Name)
		if indexEnv(declared.Env, variable.Name) >= 0 || e.isExternal(path) {
			continue
		}
		e.env = append(e.env, variable)
		if strings.HasPrefix(variable.Name, operatorEnvPrefix) {
			e.assumptionCount++
			if indexEnv(e.host.Env, variable.Name) < 0 {
				e.unexpectedEnv = append(e.unexpectedEnv, variable)
			}
		}
	}
	for _, variable := range e.host.Env {
		if strings.HasPrefix(variable.Name, operatorEnvPrefix) && indexEnv(live.Env, variable.Name) < 0 {
			e.omittedEnvNames = append(e.omittedEnvNames, variable.Name)
			e.assumptionCount++
		}
	}
}

func (e *extractor) extractMountPaths(declared, live *corev1.Container) {
	e.mountPaths = make(map[string]string)
	for _, stock := range slices.Concat(e.host.listStockConfigMounts(), e.host.listStockClaimMounts()) {
		hasSameName := func(mount corev1.VolumeMount) bool { return mount.Name == stock.Name }
		i := slices.IndexFunc(live.VolumeMounts, hasSameName)
		isDeclared := slices.ContainsFunc(declared.VolumeMounts, hasSameName)
		if i < 0 || isDeclared || live.VolumeMounts[i].MountPath == stock.MountPath {
			continue
		}
		e.assumptionCount++
		if !e.isExternal(newContainerPath(live.Name).withField("volumeMounts")) {
			e.mountPaths[stock.Name] = live.VolumeMounts[i].MountPath
		}
	}
}
