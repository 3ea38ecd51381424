package kube

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// FrameSize is a WebSocket's maximum frame size and buffer size, in bytes. It is small because a rollout keeps
// hundreds of sockets open; client-go's WebSocket transport uses a fixed 33 KiB.
const FrameSize = 1 << 10

// DialWebSocket opens a socket to the API server, with the client's credentials.
func (c *Client) DialWebSocket(ctx context.Context, url, protocol string) (*websocket.Conn, error) {
	transport, err := c.getSocketTransport()
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Sec-WebSocket-Protocol", protocol)
	resp, err := c.credential.wrapTransport(transport).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if upgraded, ok := resp.Body.(socketBody); ok {
		return upgraded.socket, nil
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // cannot fail: the dialer has buffered the body
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Code != 0 {
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	return nil, apierrors.NewGenericServerResponse(
		resp.StatusCode, req.Method, schema.GroupResource{}, "", string(body), 0, true)
}

// socketBody returns a socket through the round trippers that add credentials.
type socketBody struct {
	io.ReadCloser
	socket *websocket.Conn
}

// Close closes the socket of a response that its caller has abandoned.
func (b socketBody) Close() error { return b.socket.Close() }

func newSocketTransport(config *rest.Config) (http.RoundTripper, error) {
	dialer := &websocket.Dialer{Proxy: config.Proxy, ReadBufferSize: FrameSize, WriteBufferSize: FrameSize}
	if dialer.Proxy == nil {
		dialer.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	if tlsConfig != nil {
		// Session resumption saves the API server one signature for each socket.
		tlsConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	}
	dialer.TLSClientConfig = tlsConfig
	return rest.HTTPWrappersForConfig(config, roundTripper(func(req *http.Request) (*http.Response, error) {
		socketURL := strings.Replace(req.URL.String(), "http", "ws", 1)
		socket, resp, err := dialer.DialContext(req.Context(), socketURL, req.Header)
		if resp == nil {
			return nil, err
		}
		if socket != nil {
			resp.Body = socketBody{resp.Body, socket}
		}
		return resp, nil // including an error response: a 401 makes the wrappers refresh the credential
	}))
}
