package plugin

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
)

// passwordVariable is the only direct source of a password. A flag would expose it in the process list and the
// shell history.
const passwordVariable = "CLICKHOUSE_PASSWORD"

// userVariable is the default of --sql-user.
const userVariable = "CLICKHOUSE_USER"

// addAccessFlags adds the flags that configure connections to the servers.
func addAccessFlags(cmd *cobra.Command, access *observe.Access) {
	access.User = strings.TrimSpace(os.Getenv(userVariable))
	if password := os.Getenv(passwordVariable); password != "" {
		access.Password = &password
	}
	enableTLS := func() *tls.Config {
		if access.TLS == nil {
			access.TLS = new(tls.Config)
		}
		return access.TLS
	}
	flags := cmd.Flags()
	flags.Func("connect", "Connection mode, `forward|direct`: port-forward, or the pod's IP address",
		parseInto(&access.Direct, parseChoice("forward", "direct")))
	flags.Lookup("connect").DefValue = "forward"
	registerFixedCompletions(cmd, "connect", "forward", "direct")
	flags.Func("sql-user",
		"ClickHouse user `name`, instead of "+userVariable+"; its password comes from --sql-secret, "+
			passwordVariable+" or the installation",
		parseInto(&access.User, parseText))
	flags.Lookup("sql-user").DefValue = "default"
	flags.Func("sql-secret", "`NAME/KEY` of the Secret that holds the password", parseInto(&access.Secret, parseSecret))
	flags.Func("sql-ca-file", "Use the servers' TLS ports, and trust the CA certificates in this `file`",
		func(path string) error { return parseInto(&enableTLS().RootCAs, certutil.NewPool)(path) })
	flags.Func("sql-server-name", "Expected `name` in the servers' certificates (default each host's DNS name)",
		func(name string) error { return parseInto(&enableTLS().ServerName, parseText)(name) })
	addClientCertificateFlags(cmd, enableTLS)

	enableKeeperTLS := func() *tls.Config {
		access.KeeperTLS = cmp.Or(access.KeeperTLS, new(tls.Config))
		return access.KeeperTLS
	}
	flags.Func("keeper-ca-file", "Use Keeper's TLS port, and trust this `file` instead of --sql-ca-file",
		func(path string) error { return parseInto(&enableKeeperTLS().RootCAs, certutil.NewPool)(path) })
	flags.Func("keeper-server-name", "Expected `name` in Keeper's certificates, instead of --sql-server-name",
		func(name string) error { return parseInto(&enableKeeperTLS().ServerName, parseText)(name) })
}

// addClientCertificateFlags adds the flags of a client certificate. The files are read at each handshake, so that a
// long-running healer uses a renewed certificate.
func addClientCertificateFlags(cmd *cobra.Command, enableTLS func() *tls.Config) {
	var certificatePath, keyPath string
	loadCertificate := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certificate, err := tls.LoadX509KeyPair(cmp.Or(certificatePath, keyPath), cmp.Or(keyPath, certificatePath))
		if err != nil {
			return nil, fmt.Errorf("loading --sql-cert-file and --sql-key-file: %w", err)
		}
		return &certificate, nil
	}
	addPathFlag := func(path *string, name, usage string) {
		cmd.Flags().Func(name, usage, func(text string) error {
			*path = text
			enableTLS().GetClientCertificate = loadCertificate
			_, err := os.ReadFile(text)
			if err == nil && certificatePath != "" && keyPath != "" {
				_, err = loadCertificate(nil)
			}
			return err
		})
	}
	addPathFlag(&certificatePath, "sql-cert-file", "Use the TLS ports, and present the client certificate in this `file`")
	addPathFlag(&keyPath, "sql-key-file", "Private key `file` of the client certificate (default --sql-cert-file)")
}

func parseSecret(text string) (*altinity.SecretKey, error) {
	parts := strings.Split(text, "/")
	if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
		return nil, errors.New("expected NAME/KEY or NAMESPACE/NAME/KEY")
	}
	if len(parts) == 2 {
		return &altinity.SecretKey{Name: parts[0], Key: parts[1]}, nil
	}
	return &altinity.SecretKey{Namespace: parts[0], Name: parts[1], Key: parts[2]}, nil
}
