package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	maxConcurrentStreams = 64
	// streamBufferSize is the number of items with which a host can finish before the hosts that precede it.
	streamBufferSize = 64
)

// hostStream is the rows or lines of one host.
type hostStream[T any] struct {
	host  *safety.Host
	items chan T
	err   error // set before items is closed
}

// startHostStreams calls produce for each host, concurrently and in order. The caller reads the streams in that
// order, and cancels ctx if it stops early. send blocks while a stream is full, so memory use does not grow with the
// number of items.
func startHostStreams[T any](
	ctx context.Context, hosts []*safety.Host, produce func(h *safety.Host, send func(T) error) error,
) []*hostStream[T] {
	streams := make([]*hostStream[T], len(hosts))
	for i, h := range hosts {
		streams[i] = &hostStream[T]{host: h, items: make(chan T, streamBufferSize)}
	}
	var group errgroup.Group
	group.SetLimit(maxConcurrentStreams)
	go func() {
		for _, stream := range streams {
			group.Go(func() error {
				defer close(stream.items)
				stream.err = ctx.Err()
				if stream.err == nil {
					stream.err = produce(stream.host, func(item T) error { return sendItem(ctx, stream.items, item) })
				}
				return nil
			})
		}
	}()
	return streams
}

func sendItem[T any](ctx context.Context, items chan<- T, item T) error {
	select {
	case items <- item:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// getBlockingOutput returns standard output without the asyncWriter, for a stream that has no bound. A slow reader
// then slows the stream, and a closed pipe ends it.
func (e *environment) getBlockingOutput() io.Writer { return unwrapStream(e.Out).(io.Writer) }

// wrapOutputError returns nil if a reader such as `head` has exited.
func wrapOutputError(err error) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return fmt.Errorf("writing standard output: %w", err)
}

// newFailedHostsError returns nil if no host has failed.
func newFailedHostsError(operation string, failedCount, hostCount int) error {
	if failedCount == 0 {
		return nil
	}
	return fmt.Errorf("%s failed on %d of %s", operation, failedCount, formatCount(hostCount, "host"))
}
