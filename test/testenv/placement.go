package testenv

import "github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"

// InstallOnNode is Install, with the hosts that satisfy isOnNode on the first node, and the others on the second.
// Later pods can be scheduled on any node. It returns the name of the first node.
func (env *Env) InstallOnNode(installation *operator.Installation, isOnNode func(shard, replica int) bool) string {
	env.t.Helper()
	_, err := installation.Build(env.Namespace) // which computes the hosts
	env.RequireNoError(err)
	nodes := env.Kubelet.Nodes()
	shard, replica, layout := 0, 0, installation.Layout()
	for i, host := range layout {
		if i > 0 && host.Shard != layout[i-1].Shard {
			shard, replica = shard+1, 0
		}
		node := nodes[1].Name
		if isOnNode(shard, replica) {
			node = nodes[0].Name
		}
		env.Behaviors.EditHost(host.Name, func(b *HostBehavior) { b.Node = node })
		replica++
	}
	env.Install(installation)
	for _, host := range layout {
		env.Behaviors.EditHost(host.Name, func(b *HostBehavior) { b.Node = "" })
	}
	return nodes[0].Name
}
