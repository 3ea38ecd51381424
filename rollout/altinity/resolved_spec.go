package altinity

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// resolvedSpec is one version of a spec, converted to the input of package render.
type resolvedSpec struct {
	*Resource
	ref safety.Ref
	// isNormalized is set for the last completed spec, which the operator has normalized.
	isNormalized bool
	hosts        []*resolvedHost
	byPosition   map[Position]*resolvedHost
}

type resolvedHost struct {
	*hostSpec
	pod render.Host
}

// resolveSpec converts r, whose templates are merged and whose layout is hosts. completed is nil if r is the last
// completed spec. Otherwise it supplies what r leaves to the operator's configuration.
func resolveSpec(ref safety.Ref, r *Resource, hosts []hostSpec, completed *resolvedSpec) *resolvedSpec {
	s := &resolvedSpec{
		Resource: r, ref: ref, isNormalized: completed == nil, byPosition: make(map[Position]*resolvedHost, len(hosts)),
	}
	templates := s.normalizePodTemplates(completed)
	claims, cycleSize := s.listProvisioners(), r.Spec.getCycleSize(len(hosts))
	for i := range hosts {
		host := &resolvedHost{hostSpec: &hosts[i]}
		host.pod = render.Host{
			Address: render.Address{
				Kind: ref.Kind, Namespace: ref.Namespace, Installation: ref.Name,
				Cluster: host.Cluster, Shard: host.Shard, Replica: host.Replica, Host: host.Name,
				ClusterIndex: host.clusterIndex, ShardIndex: host.shardIndex, ReplicaIndex: host.replicaIndex,
				IndexInCluster: host.indexInCluster, IndexInResource: i, CycleSize: cycleSize,
			},
			Template: templates[host.Templates.Pod], Claims: claims,
			DataClaim: host.Templates.DataClaim, LogClaim: host.Templates.LogClaim,
			HasStartupProbe: s.hasStartupProbe(host, completed),
			IsTroubleshoot:  ref.Kind == safety.CHI && r.isTroubleshootRequested(),
		}
		s.resolveNames(host)
		host.pod.Ports = s.listPorts(host)
		s.hosts = append(s.hosts, host)
		s.byPosition[host.Position] = host
	}
	env, files := s.listOperatorEnvAndFiles()
	for _, host := range s.hosts {
		host.pod.Env, host.pod.SecretFiles = env, files
	}
	return s
}

// isSuppressed reports whether r is a last completed spec in which restart suppression has set stop or troubleshoot.
func (r *Resource) isSuppressed() bool { return strings.HasPrefix(r.Spec.TaskID, suppressionPrefix) }

func (r *Resource) isTroubleshootRequested() bool {
	return r.Spec.Troubleshoot.value && !r.isSuppressed()
}

// isOperatorAtLeast reports whether the operator is minimum or later. isKnown is false for a development build.
func (r *Resource) isOperatorAtLeast(minimum string) (isAtLeast, isKnown bool) {
	running, err := version.ParseGeneric(r.Status.Version)
	return err == nil && running.AtLeast(version.MustParseGeneric(minimum)), err == nil
}

// hasNewerPodFields reports whether a pod template has a field that operator 0.27 drops.
func (s *resolvedSpec) hasNewerPodFields() bool {
	return slices.ContainsFunc(s.Spec.Templates.Pods, func(template podTemplate) bool {
		_, isDropped := render.DropNewerFields(template.Spec)
		return isDropped
	})
}

func (s *resolvedSpec) normalizePodTemplates(completed *resolvedSpec) map[string]*render.PodTemplate {
	isNewerOperator, _ := s.isOperatorAtLeast("0.28")
	keepsNewerFields := s.isNormalized || isNewerOperator || completed.hasNewerPodFields()
	templates := make(map[string]*render.PodTemplate)
	for _, template := range s.Spec.Templates.Pods {
		if !keepsNewerFields {
			template.Spec, _ = render.DropNewerFields(template.Spec)
		}
		templates[template.Name] = &template
		if !s.isNormalized {
			templates[template.Name] = template.Normalize(s.ref.Kind)
		}
	}
	delete(templates, "") // a host with no template has this name
	return templates
}

func (s *resolvedSpec) listProvisioners() map[string]render.Provisioner {
	provisioners := make(map[string]render.Provisioner)
	for _, claim := range s.Spec.Templates.Claims {
		provisioners[claim.Name] = render.ProvisionerStatefulSet
		if strings.EqualFold(cmp.Or(claim.Provisioner, s.Spec.Defaults.Storage.Provisioner), "Operator") {
			provisioners[claim.Name] = render.ProvisionerOperator
		}
	}
	return provisioners
}

// getCycleSize returns render.Address.CycleSize. The last MaxNumberPerNode of any pod template sets it.
func (s *spec) getCycleSize(hostCount int) int {
	cycleCount := 0
	for _, template := range s.Templates.Pods {
		for _, d := range template.Distribution {
			if d.Type == "MaxNumberPerNode" {
				cycleCount = d.Number
			}
		}
	}
	if cycleCount <= 1 {
		return 0
	}
	return (hostCount + cycleCount - 1) / cycleCount
}

func (s *resolvedSpec) hasStartupProbe(host *resolvedHost, completed *resolvedSpec) bool {
	c := elementOrZero(s.Spec.Configuration.Clusters, host.clusterIndex)
	option := cmp.Or(c.Reconcile.Host.Wait.Probes.Startup, s.Spec.Reconcile.Host.Wait.Probes.Startup)
	if !option.isSet && completed != nil && completed.byPosition[host.Position] != nil {
		return completed.byPosition[host.Position].pod.HasStartupProbe
	}
	return option.value
}

func (s *resolvedSpec) resolveNames(host *resolvedHost) {
	pod := &host.pod
	pod.StatefulSetName = pod.Address.DefaultName()
	pod.ServiceName = pod.StatefulSetName
	if pod.Template != nil && pod.Template.GenerateName != "" {
		pod.StatefulSetName = pod.Address.ExpandMacros(pod.Template.GenerateName)
	}
	services := s.Spec.Templates.Services
	i := slices.IndexFunc(services, func(t serviceTemplate) bool { return t.Name == host.Templates.Service })
	if i >= 0 && services[i].GenerateName != "" {
		pod.ServiceName = pod.Address.ExpandMacros(services[i].GenerateName)
	}
}

// namedPort is one of the ports that the operator sets on the server container.
type namedPort struct {
	name, setting string
	defaultNumber int
	// declared and fromTemplate are the port's field in the host and in its host template.
	declared, fromTemplate int
	// isDefaulted reports whether the port has defaultNumber where nothing sets it.
	isDefaulted bool
}

func (f *inheritedFields) isInsecure() bool { return f.Insecure.value || !f.Insecure.isSet }

func listNamedPorts(kind safety.Kind, host, template *inheritedFields) []namedPort {
	if kind == safety.CHI {
		return []namedPort{
			{"tcp", "tcp_port", 9000, host.TCPPort, template.TCPPort, host.isInsecure()},
			{"secureclient", "tcp_port_secure", 9440, host.TLSPort, template.TLSPort, host.Secure.value},
			{"http", "http_port", 8123, host.HTTPPort, template.HTTPPort, host.isInsecure()},
			{"https", "https_port", 8443, host.HTTPSPort, template.HTTPSPort, host.Secure.value},
			{"interserver", "interserver_http_port", 9009, host.InterserverPort, template.InterserverPort, true},
		}
	}
	ports := []namedPort{
		{"zk", "keeper_server/tcp_port", 2181, host.ZKPort, template.ZKPort, host.isInsecure()},
		{"zk-secure", "keeper_server/tcp_port_secure", 2281, host.ZKSecurePort, template.ZKSecurePort, host.Secure.value},
		{"raft", "keeper_server/raft_configuration/server/port", 9444, host.RaftPort, template.RaftPort, true},
	}
	return slices.DeleteFunc(ports, func(port namedPort) bool { return !port.isDefaulted })
}

// listPorts resolves each port from the host, its host template, its settings and the default, in that order.
func (s *resolvedSpec) listPorts(host *resolvedHost) (ports []corev1.ContainerPort) {
	template := s.Spec.findHostTemplate(host.Templates.Host)
	isDistributed := host.pod.Template != nil && host.pod.Template.Spec.HostNetwork
	if template == nil {
		template = new(hostTemplate)
	} else {
		isDistributed = strings.EqualFold(elementOrZero(template.PortDistribution, 0).Type, "ClusterScopeIndex")
	}
	for _, port := range listNamedPorts(s.ref.Kind, &host.inheritedFields, &template.Spec) {
		if isDistributed {
			port.fromTemplate = cmp.Or(port.fromTemplate, port.defaultNumber) + host.indexInCluster
		}
		fromSettings, err := strconv.Atoi(host.Settings[port.setting].text)
		if err != nil && port.isDefaulted {
			fromSettings = port.defaultNumber
		}
		if number := cmp.Or(port.declared, port.fromTemplate, fromSettings); number != 0 {
			ports = append(ports, corev1.ContainerPort{Name: port.name, ContainerPort: int32(number)})
		}
	}
	return ports
}

// secretCollector collects the variables and files for Secrets. The first one of each name takes precedence.
type secretCollector struct {
	env   []corev1.EnvVar
	files []render.SecretFile
}

func (c *secretCollector) addEnv(variable corev1.EnvVar) {
	if !slices.ContainsFunc(c.env, func(other corev1.EnvVar) bool { return other.Name == variable.Name }) {
		c.env = append(c.env, variable)
	}
}

func (c *secretCollector) addUsers(users settings) {
	compareByUser := func(a, b string) int { return slices.Compare(strings.SplitN(a, "/", 2), strings.SplitN(b, "/", 2)) }
	for _, key := range slices.SortedFunc(maps.Keys(users), compareByUser) {
		if secret := users[key].secret; secret != nil {
			c.addEnv(render.NewSecretEnv(render.UsersEnvPrefix, normalizeKey(key), secret.Name, secret.Key))
		}
		// Operators before 0.27.4 also accept this form.
		user, field, isLegacy := strings.Cut(key, "/k8s_secret_env_")
		if secret := users[key].parseSecretPath(""); isLegacy && secret != nil {
			c.addEnv(render.NewSecretEnv(render.UsersEnvPrefix, user+"/"+field, secret.Name, secret.Key))
		}
	}
}

func (c *secretCollector) addSettingsAndFiles(values, files settings) {
	for _, key := range values.listSecretKeys() {
		secret := values[key].secret
		c.addEnv(render.NewSecretEnv(render.SettingsEnvPrefix, normalizeKey(key), secret.Name, secret.Key))
	}
	for _, key := range files.listSecretKeys() {
		file, isValid := render.NewSecretFile(normalizeKey(key), files[key].secret.Name, files[key].secret.Key)
		hasSameName := func(other render.SecretFile) bool { return other.Volume.Name == file.Volume.Name }
		if isValid && !slices.ContainsFunc(c.files, hasSameName) {
			c.files = append(c.files, file)
		}
	}
}

// listSecretKeys returns the sorted keys whose value is in a Secret.
func (s settings) listSecretKeys() (keys []string) {
	for key, value := range s {
		if value.secret != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (s clusterSecret) isInEnv() bool {
	return s.Value == "" && (s.From.SecretKeyRef != nil || s.Auto.value)
}

// listOperatorEnvAndFiles returns what the operator adds to the pods, in the order in which it walks the spec. Every
// host gets all of it, whichever level declares it.
func (s *resolvedSpec) listOperatorEnvAndFiles() ([]corev1.EnvVar, []render.SecretFile) {
	var collector secretCollector
	config := &s.Spec.Configuration
	collector.addUsers(config.Users)
	collector.addSettingsAndFiles(config.Settings, config.Files)
	for _, host := range s.hosts {
		if host.indexInCluster == 0 {
			c := elementOrZero(config.Clusters, host.clusterIndex)
			collector.addSettingsAndFiles(c.Settings, c.Files)
			if s.ref.Kind == safety.CHI && c.Secret.isInEnv() {
				collector.addEnv(render.ClusterSecretEnv)
			}
			for _, shard := range c.Layout.Shards {
				collector.addSettingsAndFiles(shard.Settings, shard.Files)
			}
			for _, replica := range c.Layout.Replicas {
				collector.addSettingsAndFiles(replica.Settings, replica.Files)
			}
		}
		collector.addSettingsAndFiles(host.ownSettings, host.ownFiles)
		if s.ref.Kind == safety.CHK {
			collector.addEnv(render.DataDirectoryEnv)
		}
	}
	usesEntryPoint := func(host *resolvedHost) bool { return !host.pod.HasServerCommand() }
	if s.ref.Kind == safety.CHI && slices.ContainsFunc(s.hosts, usesEntryPoint) {
		collector.addEnv(render.SkipUserSetupEnv)
	}
	return collector.env, collector.files
}

// resolveSection returns one section of the configuration as the operator normalizes it, apart from what the operator
// ignores. expandMacros applies only if reconcile.macros enables the section.
func (s *resolvedSpec) resolveSection(
	section string, values settings, expandMacros func(string) string,
) render.Settings {
	if s.isNormalized || s.ref.Kind != safety.CHI || !s.Spec.Reconcile.Macros.Sections[section].Enabled.value {
		expandMacros = func(text string) string { return text }
	}
	resolved := make(render.Settings, len(values))
	for key, value := range values {
		setting := render.Setting{IsSecret: value.secret != nil}
		for _, text := range value.values {
			setting.Values = append(setting.Values, expandMacros(text))
		}
		if key = expandMacros(normalizeKey(key)); key != "" && (setting.IsSecret || len(setting.Values) > 0) {
			resolved[key] = setting
		}
	}
	return resolved
}

// resolveSharedSection is resolveSection for a section that all hosts share.
func (s *resolvedSpec) resolveSharedSection(section string, values settings) render.Settings {
	return s.resolveSection(section, values, s.getAddress().ExpandInstallationMacros)
}

// getAddress returns the part of the address that all hosts share.
func (s *resolvedSpec) getAddress() render.Address {
	return render.Address{Kind: s.ref.Kind, Namespace: s.ref.Namespace, Installation: s.ref.Name}
}
