package render

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// HashTemplate returns a hash that is equal for a pod template and for what the API server stores for it.
func HashTemplate(template *corev1.PodTemplateSpec) string {
	hash := sha256.Sum256(encodeWithDefaults(template))
	return hex.EncodeToString(hash[:8])
}

// encodeWithDefaults uses JSON, which omits unset fields, so that a hash outlives an upgrade of the API types.
func encodeWithDefaults(template *corev1.PodTemplateSpec) []byte {
	template = template.DeepCopy()
	setPodDefaults(&template.Spec)
	data, _ := json.Marshal(template) // cannot fail for this type
	return data
}

// setDefault sets *field to value if it is zero.
func setDefault[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

// setPodDefaults applies the defaults that the API server applies to the pod template of a StatefulSet. Their
// source, k8s.io/kubernetes, cannot be imported.
func setPodDefaults(pod *corev1.PodSpec) {
	setDefault(&pod.DNSPolicy, corev1.DNSClusterFirst)
	setDefault(&pod.RestartPolicy, corev1.RestartPolicyAlways)
	setDefault(&pod.SchedulerName, corev1.DefaultSchedulerName)
	setDefault(&pod.SecurityContext, new(corev1.PodSecurityContext))
	setDefault(&pod.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	alias := &pod.DeprecatedServiceAccount //nolint:staticcheck // the API server keeps both fields equal
	setDefault(&pod.ServiceAccountName, *alias)
	*alias = pod.ServiceAccountName
	roundQuantities(pod.Overhead)
	if pod.Resources != nil {
		roundQuantities(pod.Resources.Requests, pod.Resources.Limits)
	}
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			setContainerDefaults(&containers[i])
		}
	}
	for i := range pod.Volumes {
		setVolumeDefaults(&pod.Volumes[i].VolumeSource)
		setLegacyVolumeDefaults(&pod.Volumes[i].VolumeSource)
	}
}

func roundQuantities(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, quantity := range list {
			quantity.RoundUp(resource.Milli)
			list[name] = quantity
		}
	}
}

// GetDefaultPullPolicy returns the pull policy that the API server sets for image.
func GetDefaultPullPolicy(image string) corev1.PullPolicy {
	if safety.GetImageTag(image) == "latest" {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func setContainerDefaults(c *corev1.Container) {
	setDefault(&c.ImagePullPolicy, GetDefaultPullPolicy(c.Image))
	setDefault(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	setDefault(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	roundQuantities(c.Resources.Requests, c.Resources.Limits)
	for i := range c.Ports {
		setDefault(&c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for _, env := range c.Env {
		if env.ValueFrom == nil {
			continue
		}
		setFieldRefDefaults(env.ValueFrom.FieldRef)
		if env.ValueFrom.FileKeyRef != nil {
			setDefault(&env.ValueFrom.FileKeyRef.Optional, new(false))
		}
	}
	for _, probe := range getProbeFields(c) {
		setProbeDefaults(*probe)
	}
	if c.Lifecycle == nil {
		return
	}
	for _, handler := range []*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
		if handler != nil {
			setHTTPGetDefaults(handler.HTTPGet)
		}
	}
}

func setProbeDefaults(probe *corev1.Probe) {
	if probe == nil {
		return
	}
	setDefault(&probe.TimeoutSeconds, 1)
	setDefault(&probe.PeriodSeconds, 10)
	setDefault(&probe.SuccessThreshold, 1)
	setDefault(&probe.FailureThreshold, 3)
	setHTTPGetDefaults(probe.HTTPGet)
	if probe.GRPC != nil {
		setDefault(&probe.GRPC.Service, new(""))
	}
}

func setHTTPGetDefaults(action *corev1.HTTPGetAction) {
	if action != nil {
		setDefault(&action.Path, "/")
		setDefault(&action.Scheme, corev1.URISchemeHTTP)
	}
}

func setFieldRefDefaults(selector *corev1.ObjectFieldSelector) {
	if selector != nil {
		setDefault(&selector.APIVersion, "v1")
	}
}

func setDownwardAPIDefaults(files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		setFieldRefDefaults(file.FieldRef)
	}
}

func setVolumeDefaults(v *corev1.VolumeSource) {
	switch {
	case *v == corev1.VolumeSource{}:
		v.EmptyDir = new(corev1.EmptyDirVolumeSource)
	case v.ConfigMap != nil:
		setDefault(&v.ConfigMap.DefaultMode, new(corev1.ConfigMapVolumeSourceDefaultMode))
	case v.Secret != nil:
		setDefault(&v.Secret.DefaultMode, new(corev1.SecretVolumeSourceDefaultMode))
	case v.HostPath != nil:
		setDefault(&v.HostPath.Type, new(corev1.HostPathUnset))
	case v.Image != nil:
		setDefault(&v.Image.PullPolicy, GetDefaultPullPolicy(v.Image.Reference))
	case v.DownwardAPI != nil:
		setDefault(&v.DownwardAPI.DefaultMode, new(corev1.DownwardAPIVolumeSourceDefaultMode))
		setDownwardAPIDefaults(v.DownwardAPI.Items)
	case v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil:
		claim := &v.Ephemeral.VolumeClaimTemplate.Spec
		setDefault(&claim.VolumeMode, new(corev1.PersistentVolumeFilesystem))
		roundQuantities(claim.Resources.Requests, claim.Resources.Limits)
	case v.Projected != nil:
		setDefault(&v.Projected.DefaultMode, new(corev1.ProjectedVolumeSourceDefaultMode))
		for _, source := range v.Projected.Sources {
			if source.DownwardAPI != nil {
				setDownwardAPIDefaults(source.DownwardAPI.Items)
			}
			if source.ServiceAccountToken != nil {
				setDefault(&source.ServiceAccountToken.ExpirationSeconds, new(int64(3600)))
			}
		}
	}
}

// setLegacyVolumeDefaults covers the in-tree storage drivers.
//
//nolint:staticcheck // these drivers are deprecated, but the API server still applies their defaults
func setLegacyVolumeDefaults(v *corev1.VolumeSource) {
	switch {
	case v.ISCSI != nil:
		setDefault(&v.ISCSI.ISCSIInterface, "default")
	case v.RBD != nil:
		setDefault(&v.RBD.RBDPool, "rbd")
		setDefault(&v.RBD.RadosUser, "admin")
		setDefault(&v.RBD.Keyring, "/etc/ceph/keyring")
	case v.AzureDisk != nil:
		setDefault(&v.AzureDisk.CachingMode, new(corev1.AzureDataDiskCachingReadWrite))
		setDefault(&v.AzureDisk.Kind, new(corev1.AzureSharedBlobDisk))
		setDefault(&v.AzureDisk.FSType, new("ext4"))
		setDefault(&v.AzureDisk.ReadOnly, new(false))
	case v.ScaleIO != nil:
		setDefault(&v.ScaleIO.StorageMode, "ThinProvisioned")
		setDefault(&v.ScaleIO.FSType, "xfs")
	}
}
