package host

import "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"

// ShouldRestoreTraffic reports whether the plugin's exclusion of h from its Services can be removed now.
func (p CleanupPolicy) ShouldRestoreTraffic(
	installation *safety.Installation, shard *safety.Shard, h *safety.Host,
) bool {
	return p.getDesiredOverrides(installation, shard, h).exclusion == remove
}
