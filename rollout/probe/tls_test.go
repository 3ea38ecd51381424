package probe

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newCertificate returns a certificate with the common name "db". It is a self-signed authority if issuer is nil.
func newCertificate(t *testing.T, issuer *tls.Certificate, validity time.Duration, names ...string) *tls.Certificate {
	t.Helper()
	publicKey, privateKey, err := ed25519.GenerateKey(rand.Reader)
	assert.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "db"}, DNSNames: names, NotAfter: time.Now().Add(validity),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	issuer = cmp.Or(issuer, &tls.Certificate{Leaf: template, PrivateKey: privateKey})
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, publicKey, issuer.PrivateKey)
	assert.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	assert.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: privateKey, Leaf: leaf}
}

// probeOverTLS probes a member that has serverConfig, with trusted as the only root.
func probeOverTLS(t *testing.T, serverConfig *tls.Config, trusted *tls.Certificate, name string) *safety.ProbeResult {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AddCert(trusted.Leaf)
	return probeWithConfigs(t, serverConfig, &tls.Config{RootCAs: roots, ServerName: name})
}

func probeWithConfigs(t *testing.T, serverConfig, clientConfig *tls.Config) *safety.ProbeResult {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", serverConfig)
	assert.NoError(t, err)
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, notServing)
		_, _ = io.Copy(io.Discard, conn.(*tls.Conn).NetConn()) // unread data would reset the connection
	}()
	dial := func(ctx context.Context, _ Address) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}
	keeper := Keeper{Dial: dial, Address: Address{Port: 2281, TLS: clientConfig}}
	if _, err := keeper.sendCommand(t.Context(), "srvr", notServing); err != nil {
		return newFailedResult(err)
	}
	return new(safety.ProbeResult)
}

func TestCertificateWithoutSANIsAcceptedOnlyIfPinned(t *testing.T) {
	authority := newCertificate(t, nil, time.Hour)
	withoutSAN, withSAN := newCertificate(t, authority, time.Hour), newCertificate(t, authority, time.Hour, "db")
	expired := newCertificate(t, authority, -time.Hour)
	for name, c := range map[string]struct {
		presented, trusted *tls.Certificate
		serverName         string
		expected           safety.ProbeError
	}{
		"pinned":                   {withoutSAN, withoutSAN, "other", safety.ProbeSucceeded},
		"pinned and expired":       {expired, expired, "db", safety.AccessDenied},
		"another one is pinned":    {withoutSAN, withSAN, "db", safety.AccessDenied},
		"only its issuer":          {withoutSAN, authority, "db", safety.AccessDenied},
		"matching SAN":             {withSAN, authority, "db", safety.ProbeSucceeded},
		"other SAN":                {withSAN, authority, "other", safety.AccessDenied},
		"other SAN, IP address":    {withSAN, authority, "127.0.0.1", safety.AccessDenied},
		"other SAN, pinned":        {withSAN, withSAN, "other", safety.AccessDenied},
		"SAN of an unknown issuer": {withSAN, newCertificate(t, nil, time.Hour), "db", safety.AccessDenied},
	} {
		actual := probeOverTLS(t, &tls.Config{Certificates: []tls.Certificate{*c.presented}}, c.trusted, c.serverName)
		assert.Equal(t, name+": "+actual.Error, actual.Failure, c.expected)
	}
}

func TestMissingClientCertificateNamesTheFlag(t *testing.T) {
	certificate := newCertificate(t, nil, time.Hour, "db")
	config := &tls.Config{Certificates: []tls.Certificate{*certificate}, ClientAuth: tls.RequireAnyClientCert}
	actual := probeOverTLS(t, config, certificate, "db")
	assert.Equal(t, "Failure", actual.Failure, safety.AccessDenied)
	assert.Contains(t, actual.Error, "--sql-cert-file")
}

func TestClientCertificateIsVerifiedByTheServer(t *testing.T) {
	authority := newCertificate(t, nil, time.Hour)
	authorities := x509.NewCertPool()
	authorities.AddCert(authority.Leaf)
	for name, c := range map[string]struct {
		certificate *tls.Certificate
		expected    safety.ProbeError
	}{
		"issued by its authority": {newCertificate(t, authority, time.Hour, "client"), safety.ProbeSucceeded},
		"expired":                 {newCertificate(t, authority, -time.Hour, "client"), safety.AccessDenied},
		"of another authority":    {newCertificate(t, nil, time.Hour, "client"), safety.AccessDenied},
	} {
		// TLS 1.2 rejects a certificate in the handshake, and TLS 1.3 at the client's first read.
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			serverConfig := &tls.Config{
				Certificates: []tls.Certificate{*newCertificate(t, authority, time.Hour, "db")},
				ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: authorities, MaxVersion: version,
			}
			actual := probeWithConfigs(t, serverConfig, &tls.Config{
				RootCAs: authorities, ServerName: "db",
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate, nil },
			})
			assert.Equal(t, name+", "+tls.VersionName(version)+": "+actual.Error, actual.Failure, c.expected)
		}
	}
}
