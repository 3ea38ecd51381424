# A patch for the ConfigMap argocd-cm. The operator reports a suspended installation as Aborted, which Argo CD's own
# check shows as Degraded. Its hosts still serve, and a PostSync Job that runs the rollout needs the state Healthy.
data:
  resource.customizations.health.clickhouse.altinity.com_ClickHouseInstallation: &health |
    local truths = {["1"] = true, ["true"] = true, ["True"] = true, ["yes"] = true, ["Yes"] = true, ["on"] = true}
    if obj.spec ~= nil and truths[tostring(obj.spec.suspend)] then
      return {status = "Healthy", message = "The operator is suspended for a rollout"}
    end
    local state = obj.status ~= nil and obj.status.status or ""
    if state == "Completed" then
      return {status = "Healthy", message = state}
    end
    if state == "Aborted" then
      return {status = "Degraded", message = "The operator aborted its reconcile"}
    end
    return {status = "Progressing", message = state}
  resource.customizations.health.clickhouse-keeper.altinity.com_ClickHouseKeeperInstallation: *health
