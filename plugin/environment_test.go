package plugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestDescribeContextIncludesClusterAndServerOverrides(t *testing.T) {
	const staging = "current-context: staging"
	for _, c := range []struct{ kubeconfig, flags, expected string }{
		{staging, "", "staging"},
		{staging, "--context=prod", "prod"},
		{staging, "--cluster=prod", "staging redirected to prod"},
		{staging, "--cluster=prod --server=https://me:secret@localhost:6443", "staging redirected to https://localhost:6443"},
		{"", "--server=localhost:6443", "localhost:6443"},
		{"", "", "in-cluster"},
	} {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		env, flags := &environment{config: genericclioptions.NewConfigFlags(false)}, new(pflag.FlagSet)
		env.config.AddFlags(flags)
		assert.NoError(t, os.WriteFile(path, []byte(c.kubeconfig), 0o600))
		assert.NoError(t, flags.Parse(append(strings.Fields(c.flags), "--kubeconfig", path)))
		assert.Equal(t, "context with flags "+c.flags, env.describeContext(), c.expected)
	}
}
