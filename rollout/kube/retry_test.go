package kube

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func newStatusError(code, retryAfterSeconds int) error {
	return apierrors.NewGenericServerResponse(code, "get", schema.GroupResource{}, "", "", retryAfterSeconds, false)
}

func TestErrorsAreClassifiedAsTransientOrFatal(t *testing.T) {
	newURLError := func(err error) error { return &url.Error{Op: "Get", Err: err} }
	for _, c := range []struct {
		transient, fatal bool
		errs             []error
	}{
		{transient: true, errs: []error{
			newStatusError(401, 0), newStatusError(408, 0), newStatusError(429, 0), newStatusError(500, 0),
			newStatusError(503, 0), newURLError(syscall.ECONNREFUSED), io.ErrUnexpectedEOF, context.DeadlineExceeded,
			http2.StreamError{},
		}},
		{fatal: true, errs: []error{
			newStatusError(400, 0), newStatusError(403, 0), newStatusError(422, 0),
			newURLError(PermanentError("lock lost")),
		}},
		{errs: []error{
			nil, newStatusError(404, 0), newStatusError(409, 0), newURLError(context.Canceled),
			newURLError(&tls.CertificateVerificationError{Err: io.EOF}),
		}},
	} {
		for _, err := range c.errs {
			assert.Equal(t, fmt.Sprintf("IsTransient(%v)", err), IsTransient(err), c.transient)
			assert.Equal(t, fmt.Sprintf("IsFatal(%v)", err), IsFatal(err), c.fatal)
		}
	}
}

func TestRetryTimesOutAndRetryUntilCanceledDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startTime, attempts := time.Now(), 0
		sendRequest := func() error {
			return RetryAction(t.Context(), func(context.Context) error {
				attempts++
				if time.Since(startTime) < time.Hour {
					return newStatusError(503, 0)
				}
				return nil
			})
		}
		err := sendRequest()
		elapsed := time.Since(startTime)
		if err == nil || elapsed < retryTimeout || elapsed > 2*retryTimeout || attempts > 15 {
			t.Errorf("RetryAction = %v after %s and %d attempts, expected an error after %s to %s and at most 15",
				err, elapsed, attempts, retryTimeout, 2*retryTimeout)
		}
		assert.NoError(t, RetryUntilCanceled(t.Context(), sendRequest))
	})
}

func TestRetryHonorsRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		forbidden := newStatusError(403, 0)
		startTime, responses := time.Now(), []error{newStatusError(429, 3), forbidden}
		err := RetryAction(t.Context(), func(context.Context) (err error) {
			err, responses = responses[0], responses[1:]
			return err
		})
		assert.ErrorIs(t, err, forbidden)
		assert.Equal(t, "elapsed time", time.Since(startTime), 3*time.Second)
	})
}
