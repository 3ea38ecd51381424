package testenv

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/load"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// Install creates an installation and waits until every host is Ready. The start times of its pods are backdated by
// three hours.
func (env *Env) Install(installation *operator.Installation) *operator.Installation {
	env.t.Helper()
	env.createInstallation(installation, true)
	env.WaitReady(installation.Hosts()...)
	env.WaitStatefulSetReady(installation.Hosts()...)
	return installation
}

// InstallWithKeeper installs chk/keeper with memberCount members, and then chi, configured to use it.
// The members are real servers if the hosts of chi are.
func (env *Env) InstallWithKeeper(chi *operator.Installation, memberCount int) *operator.Installation {
	env.t.Helper()
	chk := operator.NewCHK("keeper", memberCount)
	chk.IsReal = chi.IsReal
	return env.Install(chi.WithKeeper(env.Install(chk)))
}

// WaitStatefulSetReady waits until the StatefulSet of each host has readyReplicas 1. Before that, a reconcile that
// changes the StatefulSet recreates it.
func (env *Env) WaitStatefulSetReady(hosts ...string) {
	env.t.Helper()
	for _, host := range hosts {
		env.WaitUntil(host+" to have readyReplicas 1", func() bool {
			// Poll the cache, which costs no request, and confirm with the API server.
			cached, err := env.statefulSets.Get(host)
			return err == nil && cached.Status.ReadyReplicas == 1 && env.GetStatefulSet(host).Status.ReadyReplicas == 1
		})
	}
}

// Create creates an installation without waiting for its pods. They start with their configured behavior.
func (env *Env) Create(installation *operator.Installation) *operator.Installation {
	env.t.Helper()
	env.createInstallation(installation, false)
	return installation
}

func (env *Env) createInstallation(installation *operator.Installation, backdate bool) {
	env.t.Helper()
	object, err := installation.Build(env.Namespace)
	env.RequireNoError(err)
	group := &server.Group{
		IsKeeper: installation.Kind == operator.CHK, IsReal: installation.IsReal, IsModern: installation.IsModern,
	}
	for _, host := range installation.Layout() {
		group.Hosts = append(group.Hosts, server.Host{Name: host.Name, Cluster: host.Cluster, Shard: host.Shard})
		if backdate {
			env.Kubelet.BackdatePod(host.Name)
		}
	}
	if group.IsKeeper && !group.IsReal {
		group.Ensemble = keeper.NewEnsemble(installation.Hosts()...)
		env.ensembles[installation.Name] = group.Ensemble
		env.Oracle.SetVoters(installation.Name, group.Ensemble.Voters)
	}
	if installation.Keeper != nil && installation.Keeper.IsReal {
		for _, member := range installation.Keeper.Hosts() {
			group.KeeperIPs = append(group.KeeperIPs, env.cluster.addresses.IP(installation.Keeper.Namespace, member))
		}
	}
	env.runtime.RegisterGroup(group)
	env.RequireNoError(env.Operator.Create(env.t.Context(), installation.Kind, object))
}

// Ensemble returns the Raft model of a fake CHK.
func (env *Env) Ensemble(installation *operator.Installation) *keeper.Ensemble {
	return env.ensembles[installation.Name]
}

// GetResource reads the custom resource of an installation.
func (env *Env) GetResource(installation *operator.Installation) *unstructured.Unstructured {
	env.t.Helper()
	resources := env.Dynamic.Resource(installation.Kind.Resource).Namespace(env.Namespace)
	object, err := resources.Get(env.t.Context(), installation.Name, metav1.GetOptions{})
	env.RequireNoError(err)
	return object
}

// Patch applies a merge patch, in YAML or JSON, to an installation or to its "status" subresource.
func (env *Env) Patch(installation *operator.Installation, patch string, subresource ...string) {
	env.t.Helper()
	body, err := yaml.YAMLToJSON([]byte(patch))
	env.RequireNoError(err)
	env.patchResource(installation, types.MergePatchType, body, subresource...)
}

// SetImage edits the image of the first container in an installation's first pod template.
func (env *Env) SetImage(installation *operator.Installation, image string) {
	env.t.Helper()
	const patch = `[{"op":"replace","path":"/spec/templates/podTemplates/0/spec/containers/0/image","value":%q}]`
	env.patchResource(installation, types.JSONPatchType, fmt.Appendf(nil, patch, image))
}

func (env *Env) patchResource(
	installation *operator.Installation, patchType types.PatchType, body []byte, subresource ...string,
) {
	env.t.Helper()
	resources := env.Dynamic.Resource(installation.Kind.Resource).Namespace(env.Namespace)
	_, err := resources.Patch(env.t.Context(), installation.Name, patchType, body, metav1.PatchOptions{}, subresource...)
	env.RequireNoError(err)
}

// GetStatus reads the status of an installation.
func (env *Env) GetStatus(installation *operator.Installation) operator.Status {
	env.t.Helper()
	status, err := env.Operator.GetStatus(env.t.Context(), installation)
	env.RequireNoError(err)
	return status
}

// WaitStatus waits until an installation is "InProgress", "Completed" or "Aborted".
func (env *Env) WaitStatus(installation *operator.Installation, expected string) {
	env.t.Helper()
	env.WaitUntil(installation.Name+" to be "+expected, func() bool {
		return env.GetStatus(installation).Status == expected
	})
}

// GetStatefulSet reads the StatefulSet of a host.
func (env *Env) GetStatefulSet(host string) *appsv1.StatefulSet {
	env.t.Helper()
	statefulSet, err := env.Client.AppsV1().StatefulSets(env.Namespace).Get(env.t.Context(), host, metav1.GetOptions{})
	env.RequireNoError(err)
	return statefulSet
}

// Pod returns the pod of a host from the informer cache, or nil. The caller must not modify it.
func (env *Env) Pod(host string) *corev1.Pod {
	pod, _ := env.pods.Get(host + "-0") // the only error is NotFound
	return pod
}

// WaitPod waits until a host has a pod that matches, and returns it.
func (env *Env) WaitPod(host, description string, match func(*corev1.Pod) bool) *corev1.Pod {
	env.t.Helper()
	var pod *corev1.Pod
	env.WaitUntil(host+" "+description, func() bool {
		pod = env.Pod(host)
		return pod != nil && match(pod)
	})
	return pod
}

// WaitReady waits until each host has a Ready pod that is not terminating.
func (env *Env) WaitReady(hosts ...string) {
	env.t.Helper()
	for _, host := range hosts {
		env.WaitPod(host, "to be Ready", isReadyAndNotTerminating)
	}
}

// WaitNotReady waits until each host has a pod that is not Ready.
func (env *Env) WaitNotReady(hosts ...string) {
	env.t.Helper()
	for _, host := range hosts {
		env.WaitPod(host, "to be NotReady", func(pod *corev1.Pod) bool { return !oracle.IsReady(pod) })
	}
}

func isReadyAndNotTerminating(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && oracle.IsReady(pod)
}

func (env *Env) waitForCurrentPod(host string) *corev1.Pod {
	env.t.Helper()
	return env.WaitPod(host, "to have a pod", func(*corev1.Pod) bool { return true })
}

// EditCurrentPodBehavior applies edit to the current pod of host, and not to its replacements.
func (env *Env) EditCurrentPodBehavior(host string, edit server.BehaviorEdit) {
	env.t.Helper()
	env.Behaviors.EditPod(env.waitForCurrentPod(host).UID, edit)
}

// DeletePod simulates an external deletion of the pod of host, and waits until the pod is terminating or removed.
// The oracle neither checks the deletion nor counts it as a restart.
func (env *Env) DeletePod(host string) (deleted types.UID) {
	env.t.Helper()
	pod := env.waitForCurrentPod(host)
	env.Oracle.IgnoreDeletion(pod.UID)
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	env.RequireNoError(env.Client.CoreV1().Pods(env.Namespace).Delete(env.t.Context(), pod.Name, *options))
	env.WaitUntil(host+" to terminate", func() bool {
		current := env.Pod(host)
		return current == nil || current.UID != pod.UID || current.DeletionTimestamp != nil
	})
	return pod.UID
}

// ReplacePod calls DeletePod and waits until the new pod exists. That pod has the behavior of the host.
func (env *Env) ReplacePod(host string) {
	env.t.Helper()
	old := env.DeletePod(host)
	env.WaitPod(host, "to have a new pod", func(pod *corev1.Pod) bool { return pod.UID != old })
}

// ScaleToZero sets the StatefulSet of host to 0 replicas, as a canceled reconcile can. The oracle allows it.
func (env *Env) ScaleToZero(host string) {
	env.t.Helper()
	env.removeHostPod(host, func(ctx context.Context) error {
		_, err := env.Client.AppsV1().StatefulSets(env.Namespace).Patch(ctx, host, types.MergePatchType,
			[]byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{})
		return err
	})
}

// DeleteStatefulSet deletes the StatefulSet of host and keeps its volume. The oracle allows it.
func (env *Env) DeleteStatefulSet(host string) {
	env.t.Helper()
	env.removeHostPod(host, func(ctx context.Context) error {
		return env.Client.AppsV1().StatefulSets(env.Namespace).Delete(ctx, host, metav1.DeleteOptions{})
	})
}

func (env *Env) removeHostPod(host string, remove func(context.Context) error) {
	env.t.Helper()
	env.Oracle.Allow(oracle.StatefulSetRemoved, host)
	env.Oracle.IgnoreDeletion(env.waitForCurrentPod(host).UID)
	env.RequireNoError(remove(env.t.Context()))
	env.WaitUntil(host+" to have no pod", func() bool { return env.Pod(host) == nil })
}

// WipeData deletes the data directory of a real host before its server next starts.
func (env *Env) WipeData(host string) { env.runtime.WipeAtNextStart(host) }

// IP returns a host's address, which is the same for all its pods.
func (env *Env) IP(host string) string { return env.runtime.IP(host) }

// Query runs a statement on a real ClickHouse host, and returns tab-separated rows.
func (env *Env) Query(ctx context.Context, host, sql string) (string, error) {
	return server.Query(ctx, env.IP(host), env.Behaviors.Resolve(host, "", "").Password, sql)
}

// MustQuery calls Query, and fails the test if the statement fails.
func (env *Env) MustQuery(host, sql string) string {
	env.t.Helper()
	rows, err := env.Query(env.t.Context(), host, sql)
	if err != nil {
		env.t.Fatalf("%s: %s: %v", host, sql, err)
	}
	return rows
}

// ListHostsInService returns the hosts that the Service of an installation routes to: Ready, with the label
// ready=yes.
func (env *Env) ListHostsInService(installation *operator.Installation) []string {
	return slices.DeleteFunc(installation.Hosts(), func(host string) bool {
		pod := env.Pod(host)
		return pod == nil || !isReadyAndNotTerminating(pod) || pod.Labels[installation.Kind.Label("ready")] != "yes"
	})
}

// WaitInService waits until an installation's Service routes to every host.
func (env *Env) WaitInService(installation *operator.Installation) {
	env.t.Helper()
	env.WaitUntil("every host of "+installation.Name+" to be in service", func() bool {
		return len(env.ListHostsInService(installation)) == len(installation.Hosts())
	})
}

// StartLoad sends inserts and reads to a real CHI that uses a real CHK, through its Service.
func (env *Env) StartLoad(installation *operator.Installation, perSecond int) *load.Load {
	env.t.Helper()
	running, err := load.Start(env.t.Context(), env.newLoadTarget(installation), perSecond)
	env.RequireNoError(err)
	env.t.Cleanup(running.Stop)
	return running
}

// StartPooledLoad sends Distributed queries and pooled inserts to a CHI of modern servers, through its Service.
func (env *Env) StartPooledLoad(installation *operator.Installation) *load.Pooled {
	env.t.Helper()
	running, err := load.StartPooled(env.t.Context(), env.newLoadTarget(installation))
	env.RequireNoError(err)
	env.t.Cleanup(running.Stop)
	return running
}

func (env *Env) newLoadTarget(installation *operator.Installation) load.Target {
	target := load.Target{
		Name: env.Namespace + "/" + installation.Name, ShardByHost: map[string]string{}, Query: env.Query, GetIP: env.IP,
		ListHostsInService: func() []string { return env.ListHostsInService(installation) },
	}
	for _, host := range installation.Layout() {
		target.ShardByHost[host.Name] = host.Cluster + "/" + host.Shard
	}
	return target
}
