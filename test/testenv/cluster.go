package testenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/cli"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/control"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/tools"
)

// sharedCluster holds what several Envs can share: a control plane, an address range, the ClickHouse server that
// fake hosts forward to, and the plugin binary.
type sharedCluster struct {
	directory     string
	tools         tools.Set
	addresses     *loopback.Range
	controlPlane  *control.Plane
	sqlServer     *server.SharedClickHouse
	installPlugin func() (string, error)
	envCount      atomic.Int32
}

// getPackageCluster returns the cluster of the package's tests, and starts it on first use. Main sets it.
var getPackageCluster func() (*sharedCluster, error)

// Main runs a package's tests on one control plane. Call it from TestMain.
func Main(m interface{ Run() int }) {
	var started *sharedCluster
	getPackageCluster = sync.OnceValues(func() (cluster *sharedCluster, err error) {
		started, err = startCluster(context.Background())
		return started, err
	})
	code := m.Run()
	if started != nil {
		started.stop()
	}
	os.Exit(code)
}

// The Kubernetes libraries log every refused connection and closed watch, which tests cause on purpose.
var discardLibraryLogs = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

func startCluster(ctx context.Context) (*sharedCluster, error) {
	discardLibraryLogs()
	cluster := &sharedCluster{}
	if err := cluster.start(ctx); err != nil {
		cluster.stop()
		return nil, fmt.Errorf("start the test environment: %w", err)
	}
	return cluster, nil
}

func (cluster *sharedCluster) start(ctx context.Context) (err error) {
	cluster.tools, err = tools.Find()
	if err != nil {
		return err
	}
	cluster.addresses, err = loopback.ClaimRange()
	if err != nil {
		return err
	}
	cluster.directory, err = os.MkdirTemp("", "kubectl-clickhouse-testenv-")
	if err != nil {
		return err
	}
	cluster.installPlugin = sync.OnceValues(func() (string, error) { return cli.InstallPlugin(cluster.binDirectory()) })
	if err := os.Mkdir(cluster.binDirectory(), 0o700); err != nil {
		return err
	}
	if err := os.Symlink(cluster.tools.Path("kubectl"), cluster.kubectlPath()); err != nil {
		return err
	}
	sqlDirectory, sqlIP := filepath.Join(cluster.directory, "sql"), cluster.addresses.IP("", "sql")
	cluster.sqlServer, err = server.StartSharedClickHouse(ctx, cluster.tools, sqlDirectory, sqlIP)
	if err != nil {
		return err
	}
	cluster.controlPlane, err = control.Start(ctx, cluster.tools, cluster.addresses, cluster.directory)
	return err
}

func (cluster *sharedCluster) binDirectory() string {
	return filepath.Join(cluster.directory, "bin")
}

func (cluster *sharedCluster) kubectlPath() string {
	return filepath.Join(cluster.binDirectory(), "kubectl")
}

func (cluster *sharedCluster) stop() {
	if cluster.controlPlane != nil {
		cluster.controlPlane.Stop()
	}
	if cluster.sqlServer != nil {
		cluster.sqlServer.Kill()
	}
	if cluster.addresses != nil {
		cluster.addresses.Release()
	}
	_ = os.RemoveAll(cluster.directory) // a failure only leaks a temporary directory
}
