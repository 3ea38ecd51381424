//go:build release

// Package install tests each installation method on a clone of the last commit. Run it with `make release-check`.
package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

const tag = "v0.99.0"

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPluginInstalledByKrewUpgradesACluster(t *testing.T) {
	checkout, root := cloneRepository(t), t.TempDir()
	for range 2 { // the second run replaces the first installation
		runCommand(t, checkout, "make", "krew-install", "KREW_ROOT="+root)
	}
	licenses, err := filepath.Glob(filepath.Join(root, "store", "clickhouse", "*", "LICENSE"))
	assert.NoError(t, err)
	assert.Equal(t, "LICENSE files, which krew's index requires", len(licenses), 1)
	verifyInstalledPlugin(t, checkout, filepath.Join(root, "bin"), tag+"-SNAPSHOT-")
}

func TestPluginInstalledByGoUpgradesACluster(t *testing.T) {
	checkout, bin := cloneRepository(t), t.TempDir()
	t.Setenv("GOBIN", bin)
	runCommand(t, checkout, "go", "install", "-buildvcs=true", "./cmd/kubectl-clickhouse") // overrides GOFLAGS
	verifyInstalledPlugin(t, checkout, bin, tag+" ")
}

func cloneRepository(t *testing.T) string {
	t.Helper()
	checkout := t.TempDir()
	repository := runCommand(t, ".", "git", "rev-parse", "--show-toplevel")
	runCommand(t, ".", "git", "clone", "--quiet", "--no-tags", "file://"+repository, checkout)
	runCommand(t, checkout, "git", "tag", tag)
	return checkout
}

// verifyInstalledPlugin removes checkout, and upgrades real servers through kubectl with only bin on PATH.
func verifyInstalledPlugin(t *testing.T, checkout, bin, version string) {
	t.Helper()
	t.Setenv("TESTENV_PLUGIN", filepath.Join(bin, "kubectl-clickhouse"))
	env := testenv.New(t, testenv.WithDedicatedCluster())
	assert.NoError(t, os.RemoveAll(checkout))
	runKubectl := func(args ...string) string {
		return env.NewKubectlCommand(args...).WithEnv("PATH=" + bin).ExpectExitCode(0).Stdout
	}
	assert.Matches(t, runKubectl("clickhouse", "version"), `\Akubectl-clickhouse `+regexp.QuoteMeta(version))

	chi := env.Install(operator.NewCHI("events", 1, 2).WithRealServers())
	runKubectl("clickhouse", "rollout", "events", "--image", "clickhouse/clickhouse-server:25.8", "--yes",
		"--settle", "0s", "--soak", "0s", "--waive", "version-skew") // the real server is 18.16 for every image tag
	assert.ElementsMatch(t, "restarted hosts", env.Oracle.RestartOrder(), chi.Hosts())
}

func runCommand(t *testing.T, directory, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = directory
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return strings.TrimSpace(string(output))
}
