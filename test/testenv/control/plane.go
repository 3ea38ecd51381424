// Package control runs a real Kubernetes control plane on loopback: etcd, kube-apiserver and
// kube-controller-manager, with the operator's custom resources installed.
package control

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/process"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

const (
	startTimeout = 2 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// Plane is a running control plane.
type Plane struct {
	// Config, Client and Dynamic connect to the API server directly, as system:masters and with no rate limit.
	Config  *rest.Config
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Certificate is valid for the gateway address, and trusted by every kubeconfig of this plane.
	Certificate tls.Certificate

	directory string
	tools     tools.Set
	secrets   secrets
	processes []*process.Process
	userCount atomic.Int32
}

// Start starts a control plane that stores its data and logs in directory.
func Start(ctx context.Context, toolSet tools.Set, addresses *loopback.Range, directory string) (*Plane, error) {
	p := &Plane{directory: directory, tools: toolSet}
	if err := p.start(ctx, addresses); err != nil {
		p.Stop()
		return nil, fmt.Errorf("start the control plane: %w", err)
	}
	return p, nil
}

// Stop kills the control plane. Its data is temporary, so it needs no graceful shutdown.
func (p *Plane) Stop() {
	for _, proc := range slices.Backward(p.processes) {
		proc.Kill()
	}
}

func (p *Plane) start(ctx context.Context, addresses *loopback.Range) (err error) {
	ip := addresses.Gateway()
	var etcdPort, peerPort, apiPort int
	for _, port := range []*int{&etcdPort, &peerPort, &apiPort} {
		*port, err = addresses.AllocatePort()
		if err != nil {
			return err
		}
	}
	if err := p.writeSecrets(ip); err != nil {
		return err
	}
	if err := p.createClients("https://" + loopback.FormatAddress(ip, apiPort)); err != nil {
		return err
	}

	etcd, peer := "http://"+loopback.FormatAddress(ip, etcdPort), "http://"+loopback.FormatAddress(ip, peerPort)
	if err := p.startServer("etcd", "--data-dir="+p.getPath("etcd-data"), "--unsafe-no-fsync",
		"--logger=zap", "--log-level=error",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls="+peer,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer); err != nil {
		return err
	}
	if err := p.startServer("kube-apiserver", "--etcd-servers="+etcd,
		"--bind-address="+ip, "--advertise-address="+ip, "--secure-port="+strconv.Itoa(apiPort),
		"--tls-cert-file="+p.getPath(certFile), "--tls-private-key-file="+p.getPath(keyFile),
		"--authorization-mode=RBAC", "--token-auth-file="+p.getPath(tokenFile),
		"--service-account-issuer=testenv", "--service-account-key-file="+p.getPath(keyFile),
		"--service-account-signing-key-file="+p.getPath(keyFile),
		"--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none",
		"--kubelet-preferred-address-types=InternalIP", "--profiling=false",
		// These plugins wait for controllers that do not run here.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"); err != nil {
		return err
	}
	if err := p.waitForPath(ctx, "/readyz"); err != nil {
		return err
	}
	// The garbage collector discovers new kinds only every 30s, so install the CRDs before it starts.
	if err := p.installCRDs(ctx); err != nil {
		return err
	}
	kubeconfig := p.getPath("controllers.kubeconfig")
	if err := p.WriteKubeconfig(kubeconfig, p.Config.Host, "default", p.secrets.internalToken); err != nil {
		return err
	}
	return p.startServer("kube-controller-manager", "--kubeconfig="+kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=statefulset-controller,garbage-collector-controller,disruption-controller",
		"--kube-api-qps=2000", "--kube-api-burst=4000", "--concurrent-statefulset-syncs=16")
}

func (p *Plane) createClients(url string) (err error) {
	p.Config = &rest.Config{
		Host:           url,
		BearerToken:    p.secrets.internalToken,
		CAData:         p.secrets.certPEM,
		QPS:            -1,
		WarningHandler: rest.NoWarnings{},
		Proxy:          noProxy,
	}
	p.Dynamic, err = dynamic.NewForConfig(p.Config)
	if err != nil {
		return err
	}
	binary := rest.CopyConfig(p.Config)
	binary.ContentType = runtime.ContentTypeProtobuf
	p.Client, err = kubernetes.NewForConfig(binary)
	return err
}

func (p *Plane) getPath(name string) string { return filepath.Join(p.directory, name) }

func (p *Plane) startServer(name string, args ...string) error {
	cmd := exec.Command(p.tools.Path(name), args...)
	// GOGC trades memory for CPU time. No variable is inherited, in particular no HTTP proxy setting.
	cmd.Env = []string{"GOGC=200", "ETCD_UNSUPPORTED_ARCH=arm64"}
	proc, err := process.StartLogged(cmd, p.getPath(name+".log"))
	if err != nil {
		return fmt.Errorf("%w: run make tools", err)
	}
	p.processes = append(p.processes, proc)
	return nil
}

// waitForPath waits until a GET of path on the API server succeeds.
func (p *Plane) waitForPath(ctx context.Context, path string) error {
	var lastErr error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		for _, proc := range p.processes {
			if code, exited := proc.ExitCode(); exited {
				return false, fmt.Errorf("a server exited with code %d", code)
			}
		}
		lastErr = p.Client.Discovery().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error()
		return lastErr == nil, nil
	})
	if err != nil {
		return fmt.Errorf("wait for %s: %w (%w)\n%s%s",
			path, err, lastErr, p.readLogTail("etcd"), p.readLogTail("kube-apiserver"))
	}
	return nil
}

func (p *Plane) readLogTail(name string) string {
	log, _ := os.ReadFile(p.getPath(name + ".log")) // a missing log counts as empty
	return fmt.Sprintf("--- %s\n%s", name, log[max(0, len(log)-2000):])
}
