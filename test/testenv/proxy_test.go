package testenv_test

import (
	"net/http"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestOutageClosesWatchesAndRefusesConnectionsUntilEnded(t *testing.T) {
	env, host := newSingleHostEnv(t)
	watcher := env.NewKubectlCommand("get", "pods", "--watch").Start()
	watcher.WaitOutput(host)
	end := env.Proxy.StartOutage()
	watcher.Wait()
	assert.Contains(t, env.NewKubectlCommand("get", "pods").ExpectExitCode(1).Stderr, "refused")
	end()
	assert.Contains(t, env.NewKubectlCommand("get", "chi").ExpectExitCode(0).Stdout, "Completed")
}

func TestProxyFailsAndCountsRequests(t *testing.T) {
	env := newEnv(t)
	configMaps := kubernetes.NewForConfigOrDie(env.RESTConfig()).CoreV1().ConfigMaps(env.Namespace)
	env.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchNth(1, proxy.Request.IsWrite), proxy.DropResponse))
	_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{Name: "x"}, metav1.CreateOptions{})
	assert.Equal(t, "the create failed", err != nil, true)
	_, err = configMaps.Get(t.Context(), "x", metav1.GetOptions{})
	assert.NoError(t, err)

	remove := env.Proxy.AddRequestHook(proxy.FailRandomly(100, 1, proxy.Unavailable))
	_, err = configMaps.List(t.Context(), metav1.ListOptions{})
	assert.Equal(t, "unavailable", apierrors.IsServiceUnavailable(err), true)
	remove()
	_, err = configMaps.List(t.Context(), metav1.ListOptions{})
	assert.NoError(t, err)

	counts := env.Proxy.Counts()
	assert.Equal(t, "requests", counts.Requests,
		map[string]int{"create configmaps": 1, "get configmaps": 1, "list configmaps": 2})
	assert.Equal(t, "writes and faults", []int{counts.Writes, counts.Faults}, []int{1, 2})
}

func TestHookCanKillTheClientAfterItsWrite(t *testing.T) {
	env := newEnv(t)
	kill := make(chan func(), 1)
	env.Proxy.AddResponseHook(func(r proxy.Request, status int) {
		if r.IsWrite() && status == http.StatusCreated {
			(<-kill)()
		}
	})
	run := env.NewKubectlCommand("create", "configmap", "x").Start()
	kill <- run.Kill
	run.ExpectExitCode(128 + int(syscall.SIGKILL))
	env.NewKubectlCommand("get", "configmap", "x").ExpectExitCode(0)
}

func TestProxyForwardsClientCredentials(t *testing.T) {
	env := newEnv(t)
	reader := env.CreateUser(rbacv1.PolicyRule{
		APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"},
	})
	env.NewKubectlCommand("get", "pods").WithKubeconfig(reader).ExpectExitCode(0)
	denied := env.NewKubectlCommand("get", "services").WithKubeconfig(reader).ExpectExitCode(1)
	assert.Contains(t, denied.Stderr, "forbidden")
	account := env.CreateServiceAccount(env.Namespace, "healer")
	identity := env.NewKubectlCommand("auth", "whoami").WithKubeconfig(account).ExpectExitCode(0)
	assert.Contains(t, identity.Stdout, ":healer")
}
