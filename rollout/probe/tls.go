package probe

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
)

// allowPinnedCertificate returns a config that also accepts a certificate with no subject alternative name, if that
// exact certificate is in config.RootCAs. The operator's examples have only a common name, which Go never matches.
func allowPinnedCertificate(config *tls.Config) *tls.Config {
	if config.RootCAs == nil {
		return config
	}
	pinning := config.Clone()
	pinning.InsecureSkipVerify = true //nolint:gosec // VerifyConnection replaces the default verification
	pinning.VerifyConnection = func(state tls.ConnectionState) error {
		// state.ServerName is not used, because it is empty for an IP address.
		err := verifyCertificates(state.PeerCertificates, config.RootCAs, config.ServerName)
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return pinning
}

// verifyCertificates verifies certificates[0], which crypto/tls guarantees to exist on a client.
func verifyCertificates(certificates []*x509.Certificate, roots *x509.CertPool, serverName string) error {
	leaf, options := certificates[0], x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range certificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := leaf.Verify(options)
	if err != nil {
		return err
	}
	isPinned := len(chains[0]) == 1 // the leaf is itself in roots
	if isPinned && len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 {
		return nil
	}
	return leaf.VerifyHostname(serverName)
}

// isClientCertificateRejected matches the text of the server's alert, whose type crypto/tls does not export.
func isClientCertificateRejected(err error) bool {
	_, alert, isAlert := strings.Cut(err.Error(), "remote error: tls: ")
	return isAlert && strings.Contains(alert, "certificate")
}
