package heal

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// logTimeout is short, because the node of a Sick host may be slow too.
	logTimeout = 2 * time.Second
	// These limit the log that the record keeps for one host.
	maxLogLines     = 50
	maxLogBytes     = 8 << 10
	maxLogLineBytes = 1 << 10
)

// describePod returns pod's state and its last log lines, without those of the plugin's probes.
func describePod(ctx context.Context, client *kube.Client, namespace string, pod *safety.Pod) string {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	lines, err := probe.Log{Client: client, Namespace: namespace, Pod: pod}.ReadTail(ctx, maxLogLines)
	if err != nil {
		lines = []string{"its log could not be read: " + kube.FormatCause(err)}
	}
	readiness := "NotReady"
	if pod.Ready {
		readiness = "Ready"
	}
	return fmt.Sprintf("pod %s (%s) on node %s, running since %s after %d restarts, %s since %s\n%s",
		pod.Name, pod.UID, pod.Node, formatTime(pod.ServerContainer.StartedAt), pod.ServerContainer.RestartCount,
		readiness, formatTime(pod.ReadyTransitionTime), joinNewestLines(lines))
}

// joinNewestLines truncates each line to maxLogLineBytes, and drops the oldest lines beyond maxLogBytes.
func joinNewestLines(lines []string) string {
	text := ""
	for _, line := range slices.Backward(lines) {
		line = strings.ToValidUTF8(line[:min(len(line), maxLogLineBytes)], "") + "\n"
		if len(line)+len(text) > maxLogBytes {
			break
		}
		text = line + text
	}
	return text
}
