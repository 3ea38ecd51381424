package kube

import (
	"context"
	"io"

	corev1 "k8s.io/api/core/v1"
)

// OpenLog opens the log of a pod's container. It retries until the response begins. After that only ctx ends it.
func (c *Client) OpenLog(ctx context.Context, namespace, pod string, opts *corev1.PodLogOptions) (io.ReadCloser, error) {
	return Retry(ctx, func(attemptCtx context.Context) (io.ReadCloser, error) {
		streamCtx, cancel := context.WithCancel(ctx)
		stopTimeout := context.AfterFunc(attemptCtx, cancel)
		body, err := c.Core.Pods(namespace).GetLogs(pod, opts).Stream(streamCtx)
		if !stopTimeout() {
			err = attemptCtx.Err()
		}
		if err != nil {
			cancel()
			return nil, err
		}
		return cancelingBody{body, cancel}, nil
	})
}

// cancelingBody is a response body that cancels its context when it is closed.
type cancelingBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancelingBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
