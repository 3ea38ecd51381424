package safety

// This file covers a ZooKeeper or Keeper that the operator does not manage.

func (installation *Installation) describeZooKeeper() string {
	return "ZooKeeper" + installation.formatZooKeeperLocation()
}

// formatZooKeeperLocation returns " at ADDRESSES", or "" if the spec names none.
func (installation *Installation) formatZooKeeperLocation() string {
	if len(installation.ZooKeeperAddresses) == 0 {
		return ""
	}
	return " at " + FormatTruncatedList(installation.ZooKeeperAddresses)
}

func (installation *Installation) formatZooKeeperFix() string {
	return "start ZooKeeper, and the replicas reconnect by themselves; find it with " +
		installation.formatKubectlCommand("get statefulsets,pods")
}
