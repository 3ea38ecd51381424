package render

import (
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// newerFields lists the fields that a pod spec has gained since Kubernetes 1.30, as PARENT.FIELD. Operator 0.27 is
// built with the types of 1.30, and drops them.
var newerFields = sets.New(strings.Fields(`
	.resources .hostnameOverride .schedulingGroup .evictionResponders .podNetwork
	resourceClaims.resourceClaimName resourceClaims.resourceClaimTemplateName claims.request
	securityContext.supplementalGroupsPolicy securityContext.seLinuxChangePolicy securityContext.cgroupOptions
	containers.restartPolicyRules containers.hostCgroupNamespace
	initContainers.restartPolicyRules initContainers.hostCgroupNamespace
	seccompProfile.oci lifecycle.stopSignal httpGet.protocol grpc.mode valueFrom.fileKeyRef
	volumeMounts.bindMountOptions volumes.image sources.podCertificate emptyDir.mode
	secret.defaultUser configMap.defaultUser downwardAPI.defaultUser projected.defaultUser
	items.user serviceAccountToken.user clusterTrustBundle.user`)...)

// DropNewerFields returns pod without the fields that operator 0.27 drops, and whether it had any.
func DropNewerFields(pod corev1.PodSpec) (corev1.PodSpec, bool) {
	// No call can fail for a PodSpec from which only fields are removed.
	data, _ := json.Marshal(pod)
	tree := decodeTree(data)
	if deleteNewerFields("", tree) == 0 {
		return pod, false
	}
	var reduced corev1.PodSpec
	data, _ = json.Marshal(tree)
	_ = json.Unmarshal(data, &reduced)
	return reduced, true
}

func deleteNewerFields(parent string, node any) (deletedCount int) {
	switch node := node.(type) {
	case []any:
		for _, element := range node {
			deletedCount += deleteNewerFields(parent, element)
		}
	case map[string]any:
		for name, child := range node {
			if newerFields.Has(parent + "." + name) {
				delete(node, name)
				deletedCount++
			} else {
				deletedCount += deleteNewerFields(name, child)
			}
		}
	}
	return deletedCount
}
