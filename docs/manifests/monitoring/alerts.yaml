# A Prometheus rule file. ../../healing.md shows how to apply it as a PrometheusRule.
# Each rule aggregates, so that several healers raise one alert.
groups:
  - name: kubectl-clickhouse
    rules:
      # A running rollout uses up a shard's spare replica on purpose. A shard of one replica never has a spare.
      - alert: ClickHouseShardHasNoSpareReplica
        expr: |
          max by (namespace, installation, shard) (
            kubectl_clickhouse_shard_healthy_replicas == 1 and kubectl_clickhouse_shard_replicas > 1
          )
          unless on (namespace, installation) kubectl_clickhouse_rollout_state{state="Running"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.installation }} has only one healthy replica
          description: Run `kubectl clickhouse status -n {{ $labels.namespace }} {{ $labels.installation }}`.

      # Only a rollout with --allow-downtime stops a shard's only replica.
      - alert: ClickHouseShardHasNoHealthyReplica
        expr: |
          max by (namespace, installation, shard) (kubectl_clickhouse_shard_healthy_replicas == 0)
          unless on (namespace, installation, shard) kubectl_clickhouse_shard_state{state=~"Stopped|Unknown"}
          unless on (namespace, installation, shard) (
            kubectl_clickhouse_shard_replicas == 1
            and on (namespace, installation) kubectl_clickhouse_rollout_state{state="Running"} == 1
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Shard {{ $labels.shard }} of {{ $labels.installation }} has no healthy replica
          description: Run `kubectl clickhouse status -n {{ $labels.namespace }} {{ $labels.installation }}`.

      - alert: ClickHouseKeeperHasNoSpareMember
        expr: |
          max by (namespace, installation) (
            kubectl_clickhouse_quorum_headroom == 0 and kubectl_clickhouse_quorum_members > 2
          )
          unless on (namespace, installation) kubectl_clickhouse_quorum_state{state=~"Stopped|Unknown"}
          unless on (namespace, installation) kubectl_clickhouse_rollout_state{state="Running"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.installation }} loses its quorum if one more member goes down"
          description: Run `kubectl clickhouse status -n {{ $labels.namespace }} {{ $labels.installation }}`.

      - alert: ClickHouseKeeperHasNoQuorum
        expr: |
          max by (namespace, installation) (kubectl_clickhouse_quorum_headroom < 0)
          unless on (namespace, installation) (
            kubectl_clickhouse_quorum_members <= 2
            and on (namespace, installation) kubectl_clickhouse_rollout_state{state="Running"} == 1
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.installation }} has no quorum, so replicated tables are read-only"
          description: Run `kubectl clickhouse status -n {{ $labels.namespace }} {{ $labels.installation }}`.

      # The healer has already waited for --not-ready-for, unless the fault cannot clear by itself.
      - alert: ClickHouseFaultNeedsIntervention
        expr: max by (namespace, installation, cause) (kubectl_clickhouse_unrepaired_faults{cause!="probe-failed"} > 0)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The healer cannot repair {{ $labels.installation }}: {{ $labels.cause }}"
          description: >-
            Run `kubectl clickhouse heal -n {{ $labels.namespace }} {{ $labels.installation }} --dry-run`
            for the evidence and the fix.

      - alert: ClickHouseRolloutHalted
        expr: max by (namespace, installation) (kubectl_clickhouse_rollout_state{state="Halted"} == 1)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.installation }} has halted
          description: Run `kubectl clickhouse rollout status -n {{ $labels.namespace }} {{ $labels.installation }}`.

      # A rollout whose process has died counts as Paused.
      - alert: ClickHouseRolloutForgotten
        expr: max by (namespace, installation) (kubectl_clickhouse_rollout_state{state="Paused"} == 1)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.installation }} has been paused for an hour
          description: Run `kubectl clickhouse rollout status -n {{ $labels.namespace }} {{ $labels.installation }}`.

      - alert: ClickHouseOperatorLeftSuspended
        expr: |
          max by (namespace, installation) (kubectl_clickhouse_operator_suspended == 1)
          unless on (namespace, installation) kubectl_clickhouse_rollout_state{state=~"Running|Paused|Halted"} == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.installation }} has had spec.suspend for an hour, with no unfinished rollout"
          description: Run `kubectl clickhouse check -n {{ $labels.namespace }} {{ $labels.installation }}`.

      - alert: ClickHouseHealerCannotProbe
        expr: |
          max by (namespace, installation) (
            kubectl_clickhouse_hosts{state="Unknown"} > 0
            or time() - kubectl_clickhouse_last_probe_timestamp_seconds > 900
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The healer cannot probe hosts of {{ $labels.installation }}
          description: Its log has the cause, under probe-failed.

      - alert: ClickHouseHealerLacksPermissions
        expr: max(kubectl_clickhouse_missing_permissions) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The healer's role does not allow every repair
          description: Its log names the missing permissions.

      - alert: ClickHouseHealerDown
        expr: absent(kubectl_clickhouse_view_stale == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No healer is running, or none can watch the API server
          description: Without a healer, none of the other alerts can fire.
