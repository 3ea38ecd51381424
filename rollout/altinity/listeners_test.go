package altinity

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestLivenessProbeCountsUnlessItIsKnownNotToUseTheNativePort(t *testing.T) {
	for _, c := range []struct {
		server, sidecar string
		expected        bool
	}{
		{`null`, `null`, false},
		{`{httpGet: {path: /ping, port: http}}`, `{exec: {command: [pgrep, backup]}}`, false},
		{`{tcpSocket: {port: 8123}}`, `null`, false},
		{`{exec: {command: [sh, -c, "wget -qO- localhost:8123/ping"]}}`, `null`, false},
		{`{tcpSocket: {port: tcp}}`, `null`, true},
		{`{tcpSocket: {port: 9001}}`, `null`, true},
		{`{exec: {command: [sh, -c, "curl localhost:8123 && clickhouse client -q 'SELECT 1'"]}}`, `null`, true},
		{`{exec: {command: [/check.sh]}}`, `null`, true},
		{`null`, `{exec: {command: [clickhouse-client, -q, SELECT 1]}}`, true},
	} {
		pod := readPod(`spec: {containers: [{name: backup, livenessProbe: ` + c.sidecar + `}, ` +
			`{name: clickhouse, ports: [{name: tcp, containerPort: 9001}], livenessProbe: ` + c.server + `}]}`)
		assert.Equal(t, c.server+" beside "+c.sidecar, pod.ServerContainer.LivenessUsesNativePort, c.expected)
	}
}
