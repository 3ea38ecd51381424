package observe

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// heartbeatNodeFormat takes the status and the heartbeat time of the Ready condition. The API server has stored that
// heartbeat at 12:00:00, and another client's condition later.
const heartbeatNodeFormat = `
metadata:
  managedFields:
  - {manager: detector, subresource: status, time: "2027-01-01T12:03:00Z",
     fieldsV1: {"f:status": {"f:conditions": {'k:{"type":"Deadlock"}': {"f:lastHeartbeatTime": {}}}}}}
  - {manager: kubelet, subresource: status, time: "2027-01-01T12:00:00Z",
     fieldsV1: {"f:status": {"f:conditions": {'k:{"type":"Ready"}': {"f:lastHeartbeatTime": {}}}}}}
status: {conditions: [{type: Ready, status: %q, lastHeartbeatTime: "2027-01-01T%sZ"}]}`

func TestNodeClockOffsetIsMeasuredFromTheHeartbeat(t *testing.T) {
	for name, c := range map[string]struct {
		status, heartbeatTime string
		expected              time.Duration
	}{
		"request latency": {"True", "11:59:58", 0},
		"behind":          {"True", "11:54:00", 6 * time.Minute},
		"ahead":           {"True", "12:06:00", -6 * time.Minute},
		"not ready":       {"Unknown", "11:54:00", 0},
	} {
		node := new(corev1.Node)
		assert.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, heartbeatNodeFormat, c.status, c.heartbeatTime), node))
		assert.Equal(t, name, readNode(node).ClockOffset, c.expected)
	}
}
