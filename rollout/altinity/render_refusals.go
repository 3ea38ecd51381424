package altinity

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
)

// The fixes of refused changes.
const (
	fixByOperator = "apply this in an edit of its own, and let the operator reconcile it"
	fixClaims     = "claim templates are immutable, so the operator must recreate the StatefulSet; " + fixByOperator
	fixMetadata   = "the operator copies it into the immutable claim templates; keep the old value, " +
		"list the key under %s.exclude in the operator's configuration, or " + fixByOperator
	fixUserSecret = "the operator would publish the user before the pods have its environment variable; " +
		"give a password_sha256_hex instead, or " + fixByOperator
	fixUnexplainedTemplate = "restore that field or declare it in the pod template; " +
		"images and resources can be changed if all hosts of a pod template differ in the same fields"
	fixUnexplainedFile = "revert the edit of the ConfigMap, or let the operator reconcile the previous spec"
)

// checkSpec refuses the changes since the last completed spec for which the operator does more than restart pods.
func (b *changeBuilder) checkSpec() {
	desired, completed := &b.desired.Spec, &b.completed.Spec
	for change, isChanged := range map[string]bool{
		"spec.stop changed":                     desired.Stop.value != (completed.Stop.value && !b.completed.isSuppressed()),
		"spec.troubleshoot changed":             desired.Troubleshoot.value != b.completed.isTroubleshootRequested(),
		"spec.namespaceDomainPattern changed":   desired.DomainPattern != completed.DomainPattern,
		"spec.defaults.replicasUseFQDN changed": desired.Defaults.UsesFQDN.value != completed.Defaults.UsesFQDN.value,
	} {
		if isChanged {
			b.refuse(change, fixByOperator)
		}
	}
	for _, host := range b.completed.hosts {
		if b.desired.byPosition[host.Position] == nil {
			b.refuse("hosts removed", fixByOperator, host.pod.StatefulSetName)
		}
	}
	for _, host := range b.desired.hosts {
		old := b.completed.byPosition[host.Position]
		if old == nil {
			b.refuse("hosts added", fixByOperator, host.pod.StatefulSetName)
		} else {
			b.checkHost(host, old)
		}
	}
}

func (b *changeBuilder) checkHost(host, old *resolvedHost) {
	isRenamed := host.Name != old.Name || host.pod.StatefulSetName != old.pod.StatefulSetName ||
		host.pod.ServiceName != old.pod.ServiceName
	hasOtherTLS := host.Secure.value != old.Secure.value || host.isInsecure() != old.isInsecure()
	hasOtherSecret := host.secret.Value != old.secret.Value || host.secret.Auto.value != old.secret.Auto.value ||
		!equality.Semantic.DeepEqual(host.secret.From, old.secret.From)
	for change, isChanged := range map[string]bool{
		"a host, StatefulSet or Service is renamed": isRenamed,
		"TLS changed (secure or insecure)":          hasOtherTLS,
		"ports changed":                             !hasOtherTLS && !slices.Equal(host.pod.Ports, old.pod.Ports),
		"the cluster's secret changed":              hasOtherSecret,
		"zookeeper added or removed":                host.zookeeper.hasAddress() != old.zookeeper.hasAddress(),
	} {
		if isChanged {
			b.refuse(change, fixByOperator, old.pod.StatefulSetName)
		}
	}
}

// checkClaims refuses a template for which the operator would create claims or recreate the StatefulSet.
func (b *changeBuilder) checkClaims(host liveHost, template *corev1.PodTemplateSpec) {
	live := host.statefulSet
	var desiredNames, liveNames []string
	for _, name := range host.pod.ListMountedClaims(&template.Spec) {
		desiredNames = append(desiredNames, name+" ("+string(host.pod.Claims[name])+")")
		claim := b.desired.Spec.Templates.Claims[b.desired.Spec.findClaimTemplate(name)]
		i := b.completed.Spec.findClaimTemplate(name)
		if i >= 0 && !equality.Semantic.DeepEqual(claim.Spec, b.completed.Spec.Templates.Claims[i].Spec) {
			b.refuse("volume claim template "+name+" changed", fixClaims, live.Name)
		}
	}
	old := &b.completed.byPosition[host.Position].pod
	for _, name := range old.ListMountedClaims(&live.Spec.Template.Spec) {
		liveNames = append(liveNames, name+" ("+string(old.Claims[name])+")")
	}
	if !slices.Equal(desiredNames, liveNames) {
		b.refuse(fmt.Sprintf("the mounted volume claim templates changed from [%s] to [%s]",
			strings.Join(liveNames, ", "), strings.Join(desiredNames, ", ")), fixClaims, live.Name)
	}
	if len(live.Spec.VolumeClaimTemplates) == 0 {
		return
	}
	for _, key := range listChangedMapKeys(old.Labels, host.pod.Labels) {
		b.refuse("label "+key+" changed", fmt.Sprintf(fixMetadata, "label"), live.Name)
	}
	for _, key := range listChangedMapKeys(old.Annotations, host.pod.Annotations) {
		b.refuse("annotation "+key+" changed", fmt.Sprintf(fixMetadata, "annotation"), live.Name)
	}
}

func listChangedMapKeys(a, b map[string]string) (keys []string) {
	for key := range mergeMaps(a, b) {
		x, isInA := a[key]
		y, isInB := b[key]
		if x != y || isInA != isInB {
			keys = append(keys, key)
		}
	}
	return keys
}

// checkUserSecrets refuses a variable for a user's Secret that the live template lacks.
func (b *changeBuilder) checkUserSecrets(host liveHost, template *corev1.PodTemplateSpec) {
	api := APIs[b.desired.ref.Kind]
	live := api.findServerContainer(&host.statefulSet.Spec.Template.Spec)
	for _, variable := range api.findServerContainer(&template.Spec).Env {
		name, isUser := strings.CutPrefix(variable.Name, render.UsersEnvPrefix)
		hasSameName := func(other corev1.EnvVar) bool { return other.Name == variable.Name }
		if isUser && (live == nil || !slices.ContainsFunc(live.Env, hasSameName)) {
			b.refuse("a user's value now comes from a Secret ("+strings.ToLower(name)+")", fixUserSecret)
		}
	}
}
