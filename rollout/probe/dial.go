// Package probe queries the servers, through a tunnel or directly:
// ClickHouse with SQL, and Keeper with four-letter commands.
package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// probeTimeout limits a connection attempt, and each query that reads only from memory.
const probeTimeout = 5 * time.Second

// Address is one port of one pod.
type Address struct {
	Namespace, Pod, IP string
	Port               int32
	TLS                *tls.Config // nil for a plain port
}

// Dialer opens a connection to a pod.
type Dialer func(context.Context, Address) (net.Conn, error)

// DialDirect dials the pod's IP address.
func DialDirect(ctx context.Context, address Address) (net.Conn, error) {
	if address.IP == "" {
		return nil, errors.New("the pod has no address yet")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(address.IP, strconv.Itoa(int(address.Port))))
}

// transportError wraps a failure to reach a pod, as opposed to a failure of its server.
type transportError struct{ error }

func (e transportError) Unwrap() error { return e.error }

// accessDeniedError wraps a failure that persists until the credentials or the grants change.
type accessDeniedError struct{ error }

func (e accessDeniedError) Unwrap() error { return e.error }

func (d Dialer) openConnection(ctx context.Context, address Address) (net.Conn, error) {
	if address.Port == 0 {
		return nil, accessDeniedError{errors.New("its container names no client port")}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := d(ctx, address)
	if err != nil {
		return nil, transportError{err}
	}
	if address.TLS == nil {
		return conn, nil
	}
	secure := tls.Client(conn, allowPinnedCertificate(address.TLS))
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			return nil, accessDeniedError{fmt.Errorf(
				"%w; see --sql-ca-file and --sql-server-name, or their --keeper- equivalents", err)}
		}
		return nil, err
	}
	return secure, nil
}

// newFailedResult classifies err. Only a closed port or a timeout is NoResponse,
// which counts as a fault of the server. Any other error leaves its health Unknown.
func newFailedResult(err error) *safety.ProbeResult {
	result := &safety.ProbeResult{Failure: safety.TransportError, Error: err.Error()}
	switch {
	case errors.As(err, new(accessDeniedError)):
		result.Failure = safety.AccessDenied
	case apierrors.IsForbidden(err):
		result.Failure, result.Error = safety.AccessDenied, "forbidden: get and create on pods/portforward are needed"
	case isTunnelRejected(err):
		result.TunnelRejected = true
	case isClientCertificateRejected(err):
		result.Failure, result.Error = safety.AccessDenied, result.Error+"; see --sql-cert-file and --sql-key-file"
	case isPortClosed(err):
		result.Failure, result.Error = safety.NoResponse, "its port is closed"
	case (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)) &&
		!errors.As(err, new(transportError)):
		result.Failure, result.Error = safety.NoResponse, "no response in "+probeTimeout.String()
	}
	return result
}

// isPortClosed matches the message, because the kubelet reports a closed port only as text.
func isPortClosed(err error) bool {
	return getErrorCode(err) == 0 && strings.Contains(err.Error(), "connection refused") &&
		!errors.As(err, new(noTunnelError))
}
