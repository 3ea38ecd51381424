package e2e

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/node"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func isAnyHost(_, _ int) bool            { return true }
func isFirstReplica(_, replica int) bool { return replica == 0 }

func newDrainCommand(f *fixture.Fixture, args ...string) *testenv.Command {
	return f.NewPluginCommand(append([]string{"drain", "--yes", "--settle=0s"}, args...)...)
}

func isCordoned(t *testing.T, f *fixture.Fixture, name string) bool {
	t.Helper()
	object, err := f.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	assert.NoError(t, err)
	return object.Spec.Unschedulable
}

func TestDrainEmptiesANodeWithWholeShardsAndAWholeKeeper(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	chk := operator.NewCHK("keeper", 3)
	chi := operator.NewCHI("events", 2, 2).WithKeeper(chk)
	nodeName := f.InstallOnNode(chk, isAnyHost)
	f.InstallOnNode(chi, isAnyHost)

	plan := f.RunUntilProbesSucceed(0, newDrainCommand(f, nodeName, "--dry-run"))
	assert.Matches(t, plan.Stdout, "Drain "+nodeName+", with 7 hosts", `(?s)3 hosts of chk/keeper.*4 hosts of chi/events`)
	assert.Equal(t, "cordoned after the dry run", isCordoned(t, f, nodeName), false)
	result := newDrainCommand(f, "node/"+nodeName).ExpectExitCode(0)

	assert.Contains(t, result.Stdout, "cordoned node "+nodeName, "no ClickHouse or Keeper host remains on "+nodeName)
	f.AssertRestarted(slices.Concat(chk.Hosts(), chi.Hosts())...)
	assert.ElementsMatch(t, "first restarts", f.Oracle.RestartOrder()[:3], chk.Hosts())
	assert.NotContains(t, f.NewKubectlCommand("drain", nodeName).ExpectExitCode(0).Output, "evicting")
	assert.Contains(t, f.NewPluginCommand("rollout", "history", "events").ExpectExitCode(0).Stdout, "drain --node "+nodeName)
	assert.Contains(t, newDrainCommand(f, nodeName, "-o", "json").ExpectExitCode(0).Stdout, `"hosts":[]`, `"NodesDrained"`)
}

func TestDrainRefusesALocalVolumeAndBadInputBeforeAnyCordon(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t, testenv.WithLocalVolumes())
	nodeName := f.InstallOnNode(operator.NewCHI("events", 1, 2), isFirstReplica)

	assert.Contains(t, newDrainCommand(f, nodeName).ExpectExitCode(3).Stderr, "its local volume is on node "+nodeName)
	newDrainCommand(f, "-l", node.NamespaceLabel+"="+f.Namespace).ExpectExitCode(3)
	assert.Contains(t, newDrainCommand(f, nodeName, "nowhere").ExpectExitCode(2).Stderr, `no node "nowhere"`)
	assert.Contains(t, newDrainCommand(f, "-l", "pool=nowhere").ExpectExitCode(2).Stderr, "no node matches")
	f.AssertNoWrites()
}

func TestKilledDrainResumesAfterItsLastHostHasLeftTheNode(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.Installation = operator.NewCHI("events", 2, 2)
	nodeName := f.InstallOnNode(f.Installation, isFirstReplica)
	lastHost := f.Host(1, 0)
	unblockStartup := f.BlockStartup(lastHost)
	run := newDrainCommand(f, nodeName).Start()
	run.WaitOutput(lastHost + ": starting")
	run.Kill()
	run.Wait()
	f.ExpireLease()
	unblockStartup()

	assert.Contains(t, newDrainCommand(f, nodeName).ExpectExitCode(0).Stdout, "restart 1 resumed")
	f.AssertRestarted(f.Host(0, 0), lastHost)
}

func TestDrainReportsAnInstallationThatMayNotBeRead(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.Installation = operator.NewCHI("events", 1, 2)
	nodeName := f.InstallOnNode(f.Installation, isFirstReplica)
	f.InstallServiceAccount("roles.yaml", "drainer")
	f.BindClusterRole("drain")
	drain := func(flags ...string) *testenv.Command {
		return newDrainCommand(f, append(flags, nodeName)...).WithKubeconfig(f.ServiceAccountKubeconfig)
	}

	drain("--dry-run").ExpectExitCode(3)
	result := drain().ExpectExitCode(4)
	assert.Contains(t, result.Stderr, "is not moved: you may not read it", "these hosts remain: "+f.Host(0, 0))
	assert.NotContains(t, result.Stdout, "no ClickHouse or Keeper host remains")
	f.AssertRestarted()

	f.NewKubectlCommand("create", "rolebinding", "drainer", "--clusterrole", "kubectl-clickhouse-roll",
		"--serviceaccount", f.Namespace+":drainer").ExpectExitCode(0)
	f.WaitUntil("the binding to take effect", func() bool { return f.IsAllowed("delete", "pods", f.Namespace) })
	drain().ExpectExitCode(0)
	f.AssertRestarted(f.Host(0, 0))
}
