package plugin

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/cobra"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestTLSFlagsLoadTheClientCertificateAndKeepersAuthorities(t *testing.T) {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("client", nil, nil)
	assert.NoError(t, err)
	certificatePath, keyPath := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	assert.NoError(t, os.WriteFile(certificatePath, certificate, 0o600))
	assert.NoError(t, os.WriteFile(keyPath, key, 0o600))
	parseFlags := func(args ...string) (*observe.Access, error) {
		cmd, access := new(cobra.Command), new(observe.Access)
		addAccessFlags(cmd, access)
		return access, cmd.ParseFlags(args)
	}

	access, err := parseFlags(
		"--sql-key-file", keyPath, "--sql-cert-file", certificatePath, "--keeper-ca-file", certificatePath)
	assert.NoError(t, err)
	_, err = access.TLS.GetClientCertificate(nil)
	assert.NoError(t, err)
	assert.Equal(t, "only Keeper has authorities", access.KeeperTLS.RootCAs != nil && access.TLS.RootCAs == nil, true)
	_, err = parseFlags("--sql-cert-file", certificatePath, "--sql-key-file", certificatePath)
	assert.ErrorContains(t, err, "loading --sql-cert-file and --sql-key-file")
}
