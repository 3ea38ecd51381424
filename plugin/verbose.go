package plugin

import (
	"io"
	"net/http"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// requestLogger prints one line for each API request. Unlike client-go's own logging, it prints no header and no
// body at any verbosity, because they contain tokens and the SQL password.
type requestLogger struct {
	next http.RoundTripper
	out  io.Writer
}

func (l requestLogger) RoundTrip(request *http.Request) (*http.Response, error) {
	startTime := time.Now()
	response, err := l.next.RoundTrip(request)
	if request.URL.Host == "" { // kube.Client.RunCredentialPlugin sends no request
		return response, err
	}
	var outcome string
	if err != nil {
		outcome = redactURLs(kube.FormatCause(err))
	} else {
		outcome = response.Status
	}
	printLine(l.out, "%s %s %s: %s in %s", startTime.Format("15:04:05.000"), request.Method, request.URL.RequestURI(),
		outcome, time.Since(startTime).Round(time.Millisecond))
	return response, err
}
