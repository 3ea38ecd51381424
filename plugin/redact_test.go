package plugin

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestConnectionErrorsContainNoCredential(t *testing.T) {
	const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c}}], ` +
		`clusters: [{name: c, cluster: {%s}}]}`
	const validCluster = `server: "https://127.0.0.1:1"`
	for name, c := range map[string]struct{ cluster, flag string }{
		"proxy flag with a slash":      {validCluster, "--proxy-url=http://user:secret/secret@127.0.0.1:1"},
		"proxy flag with a bad escape": {validCluster, "--proxy-url=http://user:secret%zz@127.0.0.1:1"},
		"proxy flag with a bad scheme": {validCluster, "--proxy-url=ftp://user:secret@127.0.0.1:1"},
		"proxy flag with no scheme":    {validCluster, "--proxy-url=user:secret@127.0.0.1:1"},
		"server flag with a space":     {validCluster, "--server=https://user:secret secret@127.0.0.1:1"},
		"proxy in the kubeconfig": {
			validCluster + `, proxy-url: "http://user:secret/secret@127.0.0.1:1"`, "-n=default",
		},
		"server in the kubeconfig file": {`server: "https://user:secret secret@127.0.0.1:1"`, "-n=default"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "kubeconfig")
			assert.NoError(t, os.WriteFile(path, fmt.Appendf(nil, kubeconfig, c.cluster), 0o600))
			var output bytes.Buffer
			streams := genericiooptions.IOStreams{Out: &output, ErrOut: &output}
			code := executeCommand(t.Context(), []string{"status", "--kubeconfig", path, c.flag}, streams)
			assert.Equal(t, "exit code", code, exitError)
			assert.Contains(t, output.String(), "127.0.0.1:1")
			assert.NotContains(t, output.String(), "secret")
		})
	}
}
