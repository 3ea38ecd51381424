package kube

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func sendRequest(ctx context.Context, transport http.RoundTripper) error {
	resp, err := transport.RoundTrip(new(http.Request).WithContext(ctx))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func TestFailingCredentialIsNamedAndRetriedWithOneBackoff(t *testing.T) {
	for expected, fail := range map[string]func() (*http.Response, error){
		"the credential plugin login fails: exec: exit code 1": func() (*http.Response, error) {
			return nil, errors.New("getting credentials: exec: exit code 1")
		},
		"the API server rejects the credential from the plugin login": func() (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var attemptCount atomic.Int32
			client, recoveryTime := &Client{credential: &credentialMonitor{pluginName: "login"}}, time.Now().Add(time.Minute)
			transport := client.credential.wrapTransport(roundTripper(func(*http.Request) (*http.Response, error) {
				if time.Now().After(recoveryTime) {
					return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
				}
				attemptCount.Add(1)
				return fail()
			}))
			sendRequestsFor := func(duration time.Duration) {
				ctx, cancel := context.WithTimeout(t.Context(), duration)
				defer cancel()
				var senders sync.WaitGroup
				for range 4 {
					senders.Go(func() {
						for Sleep(ctx, 100*time.Millisecond) {
							_ = sendRequest(t.Context(), transport)
						}
					})
				}
				senders.Wait()
			}
			sendRequestsFor(50 * time.Second)
			assert.ErrorIs(t, client.CheckCredential(), CredentialError(expected))
			assert.Equal(t, "under 20 of 2,000 requests reach the plugin", attemptCount.Load() < 20, true)
			sendRequestsFor(10*time.Second + maxCredentialBackoff + time.Second)
			assert.NoError(t, client.CheckCredential())
		})
	}
}

func TestRequestEndsAtItsTimeoutWhileTheCredentialPluginHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		monitor := &credentialMonitor{pluginName: "login"}
		transport := monitor.wrapTransport(roundTripper(func(*http.Request) (*http.Response, error) {
			<-t.Context().Done()
			return nil, errors.New("getting credentials: exec: killed")
		}))
		ctx, cancel := context.WithTimeout(t.Context(), attemptTimeout)
		defer cancel()
		assert.ErrorIs(t, sendRequest(ctx, transport), context.DeadlineExceeded)
	})
}

func TestForbiddenIsFatalOnlyAfterAnUninterruptedSeries(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no role"))
	for name, c := range map[string]struct {
		errs     []error // one every 5 s
		expected bool
	}{
		"10 s":               {[]error{forbidden, forbidden, forbidden}, false},
		"15 s":               {[]error{forbidden, forbidden, forbidden, forbidden}, true},
		"a success between":  {[]error{forbidden, forbidden, nil, forbidden}, false},
		"an outage between":  {[]error{forbidden, forbidden, apierrors.NewServiceUnavailable(""), forbidden}, false},
		"an invalid request": {[]error{apierrors.NewBadRequest("")}, true},
	} {
		var policy RetryPolicy
		now, actual := time.Now(), false
		for i, err := range c.errs {
			actual = policy.RecordResult(err, now.Add(time.Duration(i)*5*time.Second))
		}
		assert.Equal(t, name, actual, c.expected)
	}
}
