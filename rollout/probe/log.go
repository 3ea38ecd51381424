package probe

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// AllLines is the line count that selects a whole log.
const AllLines = -1

// Log is the log of a pod's server container, without the lines that the plugin's own probes cause.
type Log struct {
	Client    *kube.Client
	Namespace string
	Pod       *safety.Pod
	Previous  bool      // the log of the container's previous run
	Since     time.Time // zero for no lower bound
}

// ReadTail returns the last lineCount lines.
func (l Log) ReadTail(ctx context.Context, lineCount int) ([]string, error) {
	lines, _, err := l.findTail(ctx, lineCount)
	return lines, err
}

// Stream calls onLine for each of the last lineCount lines, or of AllLines. With follow it continues until the
// container exits.
func (l Log) Stream(ctx context.Context, lineCount int, follow bool, onLine func(string) error) error {
	var (
		lines     []string
		readCount int // the lines of the unfiltered log that the tail was taken from
		err       error
	)
	if lineCount > 0 {
		lines, readCount, err = l.findTail(ctx, lineCount)
		if err != nil {
			return err
		}
	}
	if lineCount > 0 && !follow {
		for _, line := range lines {
			if err := onLine(line); err != nil {
				return err
			}
		}
		return nil
	}
	if lineCount > 0 {
		lineCount = readCount // one request for both the tail and the new lines leaves no gap between them
	}
	_, err = l.scanLines(ctx, lineCount, follow, func(line string, _ int) error { return onLine(line) })
	return err
}

// findTail returns the last lineCount lines, and the number of unfiltered lines from the first of them to the end.
// The kubelet counts unfiltered lines, so it requests longer tails until enough lines pass the filter.
func (l Log) findTail(ctx context.Context, lineCount int) (lines []string, unfilteredCount int, err error) {
	// The first lines of a response may continue an entry whose header the filter has not seen.
	const margin, growthFactor = 50, 8
	lineCount = min(lineCount, 1<<24) // more than a kubelet keeps, and requestCount cannot overflow
	for requestCount := growthFactor * (lineCount + margin); ; requestCount *= growthFactor {
		var indexes []int
		lines = nil
		readCount, err := l.scanLines(ctx, requestCount, false, func(line string, index int) error {
			lines, indexes = append(lines, line), append(indexes, index)
			return nil
		})
		if err != nil || len(lines) == 0 && readCount < requestCount {
			return nil, 0, err
		}
		if readCount < requestCount || len(lines) >= lineCount+margin {
			first := max(0, len(lines)-lineCount)
			return lines[first:], readCount - append(indexes, readCount)[first], nil
		}
	}
}

// scanLines requests the last requestCount unfiltered lines, calls onLine for those that pass the filter, and returns
// the number of lines that it has read.
func (l Log) scanLines(
	ctx context.Context, requestCount int, follow bool, onLine func(line string, index int) error,
) (readCount int, err error) {
	opts := &corev1.PodLogOptions{Container: l.Pod.ServerContainer.Name, Previous: l.Previous, Follow: follow}
	if requestCount != AllLines {
		opts.TailLines = new(int64(requestCount))
	}
	if !l.Since.IsZero() {
		opts.SinceTime = &metav1.Time{Time: l.Since}
	}
	body, err := l.Client.OpenLog(ctx, l.Namespace, l.Pod.Name, opts)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	var filter logFilter
	for reader := bufio.NewReader(body); ; readCount++ {
		line, err := reader.ReadString('\n')
		if errors.Is(err, io.EOF) && line == "" {
			return readCount, nil
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return readCount, err
		}
		line = strings.TrimRight(line, "\r\n")
		if filter.isProbeLine(line) {
			continue
		}
		if err := onLine(line, readCount); err != nil {
			return readCount, err
		}
	}
}
