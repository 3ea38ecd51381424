//go:build slow

package slow

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestRolloutStopsIfItsKeepersRolloutStartedWhileItsLockHadLapsed(t *testing.T) {
	t.Parallel()
	chk := fixture.New(t, operator.NewCHK("keeper", 3))
	chi := fixture.New(t, operator.NewCHI("events", 1, 2).WithKeeper(chk.Installation), testenv.WithClusterOf(chk.Env))
	run, unblockStartup := chi.StartRestartWithBlockedCanary()

	chi.Proxy.StartTimedOutage(16 * time.Second)
	lease := &coordinationv1.Lease{Name: chk.RecordName(), Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("another run"), RenewTime: new(metav1.NewMicroTime(time.Now().Add(time.Hour))),
	}}
	_, err := chk.Client.CoordinationV1().Leases(chk.Namespace).Create(t.Context(), lease, metav1.CreateOptions{})
	assert.NoError(t, err)
	unblockStartup()

	assert.Matches(t, run.ExpectExitCode(5).Stderr, "never roll together: chk/keeper is locked by another run")
	chi.AssertRestarted(chi.Installation.Hosts()[0])
}
