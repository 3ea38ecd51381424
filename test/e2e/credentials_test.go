package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestPasswordIsFoundInEveryFormAndNeverShown(t *testing.T) {
	t.Parallel()
	const password, wrong = "right-hunter2", "wrong-hunter2"
	f := fixture.NewEmpty(t)
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.Password = password })
	_, err := f.Client.CoreV1().Secrets(f.Namespace).Create(t.Context(), &corev1.Secret{
		Name: "login", StringData: map[string]string{"right": password, "wrong": wrong},
	}, metav1.CreateOptions{})
	f.RequireNoError(err)
	// Events and the record reach the cluster only through the proxy.
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if strings.Contains(string(r.Body), "hunter2") {
			t.Errorf("%s carries a password: %s", r, r.Body)
		}
		return proxy.NoFault
	})
	chi := f.Install(operator.NewCHI("events", 1, 1).WithRealServers())
	f.Installation = chi
	f.Oracle.Allow(oracle.RestartedTwice) // by the operator, when a password moves to or from a Secret

	for i, c := range []struct {
		users, environment, flag string
		expectedError            string
	}{
		{users: `default/password: ` + password},
		{users: `default/password: {valueFrom: {secretKeyRef: {name: login, key: right}}}`},
		{users: `default/k8s_secret_password: ` + f.Namespace + `/login/right`},
		{users: `default/k8s_secret_env_password: login/right`},
		{users: `default/password: ` + wrong, environment: password},
		{users: `default/password: ` + wrong, environment: wrong, flag: "login/right"},
		{users: `default/password: ` + wrong, expectedError: `ClickHouse refuses user "default"`},
		{users: `default/password_sha256_hex: abc`, expectedError: "--sql-secret"},
		{
			users:         `default/password_sha256_hex: abc, admin/k8s_secret_password: login/right`,
			expectedError: "only a hash of its password, but has the password for --sql-user admin",
		},
		{flag: "login/wrong", expectedError: `ClickHouse refuses user "default"`},
		{flag: "login/absent", expectedError: "absent"},
		{flag: "nowhere/right", expectedError: "nowhere"},
	} {
		taskID := fmt.Sprint("users-", i)
		f.Patch(chi, `spec: {configuration: {users: null}}`)
		f.Patch(chi, fmt.Sprintf(`spec: {taskID: %s, configuration: {users: {%s}}}`, taskID, c.users))
		f.WaitForTask(taskID)
		args, exitCode := []string{"check", "events", "--allow-downtime"}, 0
		if c.flag != "" {
			args = append(args, "--sql-secret", c.flag)
		}
		if c.expectedError != "" {
			exitCode = 3
		}
		result := f.RunUntilProbesSucceed(exitCode, f.NewPluginCommand(args...).WithEnv("CLICKHOUSE_PASSWORD="+c.environment))
		assert.Contains(t, result.Output, c.expectedError)
		assert.NotContains(t, result.Output, "hunter2")
	}

	f.Patch(chi, `spec: {taskID: last, configuration: {users: {default/password: `+password+`}}}`)
	f.WaitForTask("last")
	f.Oracle.Allow(oracle.LastReplica)
	for _, command := range []*testenv.Command{
		f.NewUpgradeCommand("--allow-downtime", "-o=json").WithEnv("CLICKHOUSE_PASSWORD=" + password),
		f.NewPluginCommand("rollout", "history", "events", "-o=json"),
		f.NewPluginCommand("status", "events", "-o=json"),
	} {
		assert.NotContains(t, command.ExpectExitCode(0).Output, "hunter2")
	}
}

// terminateTLS proxies port 9440 of host to its native port, with a certificate for name. It returns the CA's path.
func terminateTLS(t *testing.T, f *fixture.Fixture, host, name string, clientAuth tls.ClientAuthType) string {
	t.Helper()
	chain, key, err := certutil.GenerateSelfSignedCertKey(name, nil, nil)
	f.RequireNoError(err)
	pair, err := tls.X509KeyPair(chain, key)
	f.RequireNoError(err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: clientAuth}
	listener, err := tls.Listen("tcp", f.IP(host)+":9440", config)
	f.RequireNoError(err)
	t.Cleanup(func() { _ = listener.Close() })
	copyAndClose := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", f.IP(host)+":9000")
			if err == nil {
				go copyAndClose(client, server)
				go copyAndClose(server, client)
			}
		}
	}()
	path := filepath.Join(t.TempDir(), "ca.pem")
	f.RequireNoError(os.WriteFile(path, chain, 0o600))
	return path
}

func TestTLSPortIsUsedAndItsCertificateVerified(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	addSecurePort := func(pod *corev1.PodSpec) {
		pod.Containers[0].Ports = []corev1.ContainerPort{{Name: "secureclient", ContainerPort: 9440}}
	}
	host := f.Install(operator.NewCHI("events", 1, 1).WithPodSpec(addSecurePort)).Host(0, 0)
	ca := terminateTLS(t, f, host, host+"."+f.Namespace+".svc.cluster.local", tls.NoClientCert)
	renamedHost := f.Install(operator.NewCHI("renamed", 1, 1).WithPodSpec(addSecurePort)).Host(0, 0)
	otherCA := terminateTLS(t, f, renamedHost, "db.test", tls.NoClientCert)
	f.Install(operator.NewCHI("plain", 1, 1))

	runCheck := func(exitCode int, args ...string) string {
		command := f.NewPluginCommand(append([]string{"check", "--allow-downtime"}, args...)...)
		return f.RunUntilProbesSucceed(exitCode, command).Output
	}
	runCheck(0, "events", "--sql-ca-file", ca)
	runCheck(0, "events", "--sql-ca-file", ca, "--connect=direct")
	assert.Contains(t, runCheck(3, "events", "--sql-ca-file", otherCA), "unknown authority", "--sql-ca-file")
	assert.Contains(t, runCheck(3, "renamed", "--sql-ca-file", otherCA), "valid for db.test", "--sql-server-name")
	runCheck(0, "renamed", "--sql-ca-file", otherCA, "--sql-server-name=db.test")
	// With --sql-ca-file, the plugin must not fall back to the plaintext port and send a password there.
	assert.Contains(t, runCheck(3, "plain", "--sql-ca-file", ca), "port")
}

func TestClientCertificateIsPresented(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Containers[0].Ports = []corev1.ContainerPort{{Name: "secureclient", ContainerPort: 9440}}
	}))
	ca := terminateTLS(t, f, f.Host(0, 0), "db.test", tls.RequireAnyClientCert)
	certificate, key, err := certutil.GenerateSelfSignedCertKey("client", nil, nil)
	f.RequireNoError(err)
	certificatePath, keyPath := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	f.RequireNoError(os.WriteFile(certificatePath, certificate, 0o600))
	f.RequireNoError(os.WriteFile(keyPath, key, 0o600))

	args := []string{"check", "--allow-downtime", "--sql-ca-file", ca, "--sql-server-name=db.test"}
	f.RunUntilProbesSucceed(3, f.NewPluginCommand(args...))
	args = append(args, "--sql-cert-file", certificatePath)
	assert.Contains(t, f.NewPluginCommand(append(args, "--sql-key-file", ca)...).ExpectExitCode(2).Stderr, "loading")
	f.RunUntilProbesSucceed(0, f.NewPluginCommand(append(args, "--sql-key-file", keyPath)...))
}
