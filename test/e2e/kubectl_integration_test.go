package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestKubectlCompletesThePlugin(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Install(operator.NewCHK("keeper", 1))
	directory := t.TempDir()
	script := f.NewKubectlCommand("clickhouse", "completion").ExpectExitCode(0).Stdout
	f.RequireNoError(os.WriteFile(filepath.Join(directory, "kubectl_complete-clickhouse"), []byte(script), 0o700))
	listCompletions := func(input string) (completions []string) {
		// This is the call that kubectl's completion scripts make.
		args := append([]string{"__complete", "clickhouse"}, strings.Split(input, " ")...)
		result := f.NewKubectlCommand(args...).WithEnv("PATH=" + f.BinDirectory() + ":" + directory).ExpectExitCode(0)
		for line := range strings.Lines(result.Stdout) {
			completion, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
			if !strings.HasPrefix(completion, ":") {
				completions = append(completions, completion)
			}
		}
		return completions
	}
	for input, expected := range map[string][]string{
		"ro":                             {"rollout"},
		"rollout res":                    {"restart", "resume"},
		"status ":                        {"chi/events", "chk/keeper"},
		"rollout restart ev":             {"events"},
		"heal chk":                       {"chk/keeper"},
		"rollout restart events --host ": f.Hosts(),
	} {
		// An overloaded machine can exceed the completion's API timeout of 2s.
		var actual []string
		for attempt := 0; attempt < 5 && len(actual) == 0; attempt++ {
			actual = listCompletions(input)
		}
		assert.ElementsMatch(t, input, actual, expected)
	}
	rules := listCompletions("rollout events --waive ")
	if !slices.Contains(rules, "peer-behind") {
		t.Errorf("completions of --waive: %v, expected them to include peer-behind", rules)
	}
	defer f.Proxy.StartOutage()()
	assert.Empty(t, "completions during an API outage", listCompletions("status "))
}

func TestCredentialsFromExecAndOIDCReachTheAPIAndTheServers(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.InstallServiceAccount("healer.yaml", "clickhouse-healer")
	config, err := clientcmd.LoadFromFile(f.ServiceAccountKubeconfig)
	f.RequireNoError(err)
	user := config.Contexts[config.CurrentContext].AuthInfo
	token := config.AuthInfos[user].Token // a JWT, so it is also accepted as an ID token
	const version = "client.authentication.k8s.io/v1"
	for name, credential := range map[string]*clientcmdapi.AuthInfo{
		"exec": {Exec: &clientcmdapi.ExecConfig{
			APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "/bin/echo",
			Args: []string{fmt.Sprintf(`{"apiVersion":%q,"kind":"ExecCredential","status":{"token":%q}}`, version, token)},
		}},
		"oidc": {AuthProvider: &clientcmdapi.AuthProviderConfig{
			Name: "oidc", Config: map[string]string{"idp-issuer-url": f.Proxy.URL(), "client-id": "test", "id-token": token},
		}},
	} {
		config.AuthInfos[user] = credential
		path := filepath.Join(t.TempDir(), name)
		f.RequireNoError(clientcmd.WriteToFile(*config, path))
		// The version 18.16 comes only from a SQL probe, so the port-forward was authenticated too.
		result := f.NewKubectlCommand("clickhouse", "status", "-o", "json").WithKubeconfig(path).ExpectExitCode(0)
		assert.Contains(t, result.Stdout, `"Healthy"`, "18.16")
	}
}

func TestFailedAuthenticationIsAttemptedOnceAndReported(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	config, err := clientcmd.LoadFromFile(f.Kubeconfig)
	f.RequireNoError(err)
	user := config.Contexts[config.CurrentContext].AuthInfo
	config.AuthInfos[user] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "/bin/sh", Args: []string{"-c", "echo the session has expired >&2; exit 1"},
	}}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	f.RequireNoError(clientcmd.WriteToFile(*config, path))
	stderr := f.NewPluginCommand("status", "events").WithKubeconfig(path).ExpectExitCode(1).Stderr
	assert.Matches(t, stderr, "^error: getting credentials: ")
	assert.Equal(t, "logins", strings.Count(stderr, "the session has expired"), 1)
}
