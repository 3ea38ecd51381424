package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// A tunnel uses the kubelet's WebSocket port-forward protocol: one socket for each connection,
// and a channel number as the first byte of each message. SPDY, which kubectl uses,
// would allocate a compressor of about 800 kB for each host.
const (
	tunnelProtocol = "v4.channel.k8s.io"
	dataChannel    = 0
	errorChannel   = 1
)

// NewTunnelDialer returns a Dialer that goes through the API server. It opens no local port.
func NewTunnelDialer(client *kube.Client) Dialer {
	return func(ctx context.Context, address Address) (net.Conn, error) {
		url := client.Core.RESTClient().Get().Namespace(address.Namespace).Resource("pods").Name(address.Pod).
			SubResource("portforward").Param("ports", strconv.Itoa(int(address.Port))).URL().String()
		conn, err := kube.Retry(ctx, func(ctx context.Context) (net.Conn, error) { return openTunnel(ctx, client, url) })
		if err != nil {
			return nil, noTunnelError{err}
		}
		return conn, nil
	}
}

// noTunnelError omits addresses from its message, so that hosts with the same cause have the same reason.
type noTunnelError struct{ error }

func (e noTunnelError) Error() string { return "no tunnel: " + kube.FormatCause(e.error) }
func (e noTunnelError) Unwrap() error { return e.error }

// isTunnelRejected reports whether err is a failure to open a tunnel that a retry cannot resolve: a proxy that does not
// forward the WebSocket upgrade, or a kubelet whose certificate the API server does not accept.
func isTunnelRejected(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, new(noTunnelError)) || !errors.As(err, &status) {
		return false
	}
	switch status.Status().Code {
	case http.StatusOK, http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusUpgradeRequired,
		http.StatusNotImplemented:
		return true
	}
	return strings.Contains(err.Error(), "x509: ")
}

func openTunnel(ctx context.Context, client *kube.Client, url string) (net.Conn, error) {
	socket, err := client.DialWebSocket(ctx, url, tunnelProtocol)
	if err != nil {
		return nil, err
	}
	// Each of the two channels first echoes the port, which confirms that the node was reached.
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	for range 2 {
		if _, _, err := socket.ReadMessage(); err != nil {
			socket.Close()
			return nil, err
		}
	}
	return &tunnel{Conn: socket}, nil
}

// tunnel is a net.Conn to one port of a pod.
type tunnel struct {
	*websocket.Conn
	message io.Reader // the rest of the current data message
}

func (t *tunnel) Read(p []byte) (int, error) {
	for {
		if t.message == nil {
			if err := t.readNextMessage(); err != nil {
				return 0, err
			}
		}
		n, err := t.message.Read(p)
		if !errors.Is(err, io.EOF) {
			return n, err
		}
		t.message = nil
		if n > 0 {
			return n, nil
		}
	}
}

func (t *tunnel) readNextMessage() error {
	for {
		_, message, err := t.NextReader()
		switch {
		case errors.As(err, new(*websocket.CloseError)):
			return io.EOF
		case errors.Is(err, os.ErrDeadlineExceeded):
			return context.DeadlineExceeded // distinguishes an unresponsive server from a dropped connection
		case err != nil:
			return err
		}
		var channel [1]byte
		if _, err := io.ReadFull(message, channel[:]); err != nil {
			continue // an empty message
		}
		if channel[0] != errorChannel {
			t.message = message
			return nil
		}
		// A closed port is reported only on the error channel.
		if text, _ := io.ReadAll(io.LimitReader(message, 4<<10)); len(text) > 0 {
			return errors.New(string(text))
		}
	}
}

// Write limits each message to one frame, because the kubelet reads a continuation
// frame as a new message, and its first byte as a channel number.
func (t *tunnel) Write(p []byte) (n int, err error) {
	for chunk := range slices.Chunk(p, kube.FrameSize-1) {
		if err := t.WriteMessage(websocket.BinaryMessage, append([]byte{dataChannel}, chunk...)); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

func (t *tunnel) SetDeadline(at time.Time) error {
	return errors.Join(t.SetReadDeadline(at), t.SetWriteDeadline(at))
}
