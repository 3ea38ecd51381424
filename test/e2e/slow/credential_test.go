//go:build slow

package slow

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// credentialScript prints the credential in the file $1. Once that file is gone, it appends a line to $2 and fails.
const credentialScript = `/bin/cat "$1" 2>/dev/null || { echo >>"$2"; exit 1; }`

func TestRestartEndsAtTheBlockedTimeoutWhenTheCredentialPluginFails(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	all := []string{"*"}
	kubeconfig := f.CreateUser(rbacv1.PolicyRule{APIGroups: all, Resources: all, Verbs: all})
	config, err := clientcmd.LoadFromFile(kubeconfig)
	f.RequireNoError(err)
	const version = "client.authentication.k8s.io/v1"
	credentialPath, failureLogPath := filepath.Join(t.TempDir(), "credential"), filepath.Join(t.TempDir(), "failures")
	user := config.Contexts[config.CurrentContext].AuthInfo
	credential := fmt.Appendf(nil, `{"apiVersion":%q,"kind":"ExecCredential","status":{"token":%q}}`,
		version, config.AuthInfos[user].Token)
	f.RequireNoError(os.WriteFile(credentialPath, credential, 0o600))
	config.AuthInfos[user] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "/bin/sh", Args: []string{"-c", credentialScript, "login", credentialPath, failureLogPath},
	}}
	f.RequireNoError(clientcmd.WriteToFile(*config, kubeconfig))

	unblockStartup := f.BlockStartup(f.Host(0, 0))
	run := f.NewRestartCommand("--blocked-timeout=15s").WithKubeconfig(kubeconfig).Start()
	run.WaitOutput(f.Host(0, 0) + ": starting")
	f.RequireNoError(os.Remove(credentialPath))
	removeHook := f.Proxy.AddRequestHook(func(proxy.Request) proxy.Fault { return proxy.Unauthorized })
	assert.Contains(t, run.ExpectExitCode(4).Stderr, "the credential has failed for 15s: log in again", "plugin sh")
	failures, err := os.ReadFile(failureLogPath)
	f.RequireNoError(err)
	assert.Equal(t, "under 25 runs of the plugin", strings.Count(string(failures), "\n") < 25, true)

	removeHook()
	unblockStartup()
	f.ExpireLease()
	f.NewRolloutCommand("resume").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
