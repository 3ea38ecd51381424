package e2e

import (
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestLeaseIsDeletedWithItsInstallation(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewRestartCommand("--host=" + f.Host(0, 0)).ExpectExitCode(0)
	leases := f.Client.CoordinationV1().Leases(f.Namespace)
	_, err := leases.Get(t.Context(), f.RecordName(), metav1.GetOptions{})
	f.RequireNoError(err)

	for _, kind := range []oracle.Kind{oracle.StatefulSetRemoved, oracle.LastReplica, oracle.RestartedTwice} {
		f.Oracle.Allow(kind)
	}
	f.NewKubectlCommand("delete", "clickhouseinstallation", "events", "--wait=false").ExpectExitCode(0)
	f.WaitUntil("the Lease to be deleted", func() bool {
		_, err := leases.Get(t.Context(), f.RecordName(), metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func TestStatefulSetThatACanceledReconcileHasDeletedIsRecreated(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 1 })
	run := f.NewUpgradeCommand().Start()
	run.WaitOutput("the operator now runs a reconcile")
	f.WaitStatus(f.Installation, "InProgress")
	// The operator scales a StatefulSet to zero and then deletes it. Here the delete just precedes spec.suspend.
	stopped := f.Host(0, 0)
	oldUID, deleteStatefulSet := f.GetStatefulSet(stopped).UID, sync.OnceFunc(func() { f.DeleteStatefulSet(stopped) })
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if r.Verb == "patch" && r.Resource == "clickhouseinstallations" {
			deleteStatefulSet()
		}
		return proxy.NoFault
	})
	f.ScaleToZero(stopped)

	assert.Contains(t, run.ExpectExitCode(4).Output, "the operator is suspended again: find the cause")
	assert.Equal(t, "the StatefulSet is new", f.GetStatefulSet(stopped).UID != oldUID, true)
	assert.Equal(t, "image", f.GetTemplateImage(stopped), fixture.UpgradedImage)
	f.WaitInService(f.Installation)
}
