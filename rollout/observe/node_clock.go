package observe

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// clockOffsetResolution hides the latency of a heartbeat and the one-second resolution of its timestamps, which would
// otherwise change a node at every heartbeat.
const clockOffsetResolution = 5 * time.Second

// measureClockOffset returns how far the clock of node is behind the API server's, or zero if that is unknown.
// Both stamp each heartbeat: the kubelet in lastHeartbeatTime, and the API server in managedFields.
func measureClockOffset(node *corev1.Node) time.Duration {
	// On a node that is not ready, the control plane writes the pods' readiness, by its own clock.
	conditionIndex := slices.IndexFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
	entryIndex := slices.IndexFunc(node.ManagedFields, managesHeartbeat)
	if conditionIndex < 0 || entryIndex < 0 {
		return 0
	}
	heartbeatTime := node.Status.Conditions[conditionIndex].LastHeartbeatTime.Time
	return node.ManagedFields[entryIndex].Time.Sub(heartbeatTime).Truncate(clockOffsetResolution)
}

func managesHeartbeat(entry metav1.ManagedFieldsEntry) bool {
	if entry.Subresource != "status" || entry.Time == nil || entry.FieldsV1 == nil {
		return false
	}
	var fields struct {
		Status struct {
			Conditions map[string]struct {
				Heartbeat *struct{} `json:"f:lastHeartbeatTime"`
			} `json:"f:conditions"`
		} `json:"f:status"`
	}
	err := json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields)
	return err == nil && fields.Status.Conditions[`k:{"type":"Ready"}`].Heartbeat != nil
}
