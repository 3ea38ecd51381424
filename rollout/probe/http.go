package probe

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// connectOverHTTP attaches the SQL driver to the HTTP port, so that every statement also works while the native
// listeners are stopped. The driver keeps one connection alive, and therefore one tunnel.
func (s *Server) connectOverHTTP(ctx context.Context) error {
	address := s.listeners.httpAddress
	first, err := s.dial.openConnection(ctx, address)
	if err != nil {
		return err
	}
	options := s.newDriverOptions(first, address)
	options.Protocol = clickhouse.HTTP
	options.TransportFunc = func(transport *http.Transport) (http.RoundTripper, error) {
		transport.Proxy = nil // the dialer decides the route, and HTTP_PROXY would change the request's form
		return &httpTransport{Transport: transport, server: s}, nil
	}
	s.conn, err = clickhouse.Open(options)
	if err == nil {
		_, err = s.conn.ServerVersion() // sends the first request
	}
	if err != nil {
		first.Close()
	}
	return err
}

// isConnectedOverHTTP requires the semaphore.
func (s *Server) isConnectedOverHTTP() bool { return s.conn != nil && s.attachment == nil }

// newDriverOptions returns the options of a driver that uses first, and dials address if that connection fails.
func (s *Server) newDriverOptions(first net.Conn, address Address) *clickhouse.Options {
	unused := make(chan net.Conn, 1)
	unused <- first
	return &clickhouse.Options{
		Addr:       []string{address.Pod},
		ClientInfo: clientInfo,
		Auth:       clickhouse.Auth{Database: s.database, Username: s.credentials.User, Password: s.credentials.Password},
		DialContext: func(ctx context.Context, _ string) (net.Conn, error) {
			select {
			case conn := <-unused:
				return conn, nil
			default:
				return s.dial.openConnection(ctx, address)
			}
		},
		DialTimeout:     probeTimeout,   // the only timeout that applies to the handshake
		ReadTimeout:     24 * time.Hour, // a statement's own timeout may exceed the default of 5m
		MaxOpenConns:    1,
		MaxIdleConns:    1,
		ConnMaxLifetime: 24 * time.Hour,
	}
}

// httpTransport completes the driver's requests. The driver sees a plain connection, because the Dialer adds TLS.
type httpTransport struct {
	*http.Transport
	server *Server
}

func (t *httpTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	parameters := request.URL.Query()
	parameters.Set("query_id", t.server.queryID) // the driver sets none on its first request
	parameters.Set("wait_end_of_query", "1")     // an exception then sets the status, instead of truncating the result
	request.URL.RawQuery = parameters.Encode()

	// The native protocol tries the client certificate by itself.
	config, credentials := t.server.listeners.httpAddress.TLS, t.server.credentials
	if config != nil && len(config.Certificates) > 0 && credentials.Password == "" {
		request.Header.Del("Authorization")
		request.Header.Set("X-ClickHouse-User", credentials.User)
		request.Header.Set("X-ClickHouse-SSL-Certificate-Auth", "on")
	}
	return t.Transport.RoundTrip(request)
}
