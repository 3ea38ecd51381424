# Unit tests of the alert rules, for `promtool test rules`. Each test lists all firing alerts, so it also shows that no
# other alert fires. A series has one sample a minute, and each fault begins at minute 10.
rule_files:
  - ../../../docs/manifests/monitoring/alerts.yaml
evaluation_interval: 1m
tests:
  - name: a shard loses its spare replica
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_shard_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x180
      - series: 'kubectl_clickhouse_shard_healthy_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x9 1x170
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Running"}'
        values: 0x180
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ClickHouseShardHasNoSpareReplica"}', value: 1}

  - name: every replica turns read-only during a rollout
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_shard_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x180
      - series: 'kubectl_clickhouse_shard_healthy_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x9 0x170
      - series: 'kubectl_clickhouse_shard_state{namespace="db",installation="chi/events",shard="main/0",state="Reduced"}'
        values: _x10 1x170
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Running"}'
        values: 1x180
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ClickHouseShardHasNoHealthyReplica"}', value: 1}

  - name: Keeper loses its spare member
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_quorum_members{namespace="db",installation="chk/keeper"}'
        values: 3x180
      - series: 'kubectl_clickhouse_quorum_headroom{namespace="db",installation="chk/keeper"}'
        values: 1x9 0x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ClickHouseKeeperHasNoSpareMember"}', value: 1}

  - name: Keeper loses its quorum
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_quorum_members{namespace="db",installation="chk/keeper"}'
        values: 3x180
      - series: 'kubectl_clickhouse_quorum_headroom{namespace="db",installation="chk/keeper"}'
        values: 1x9 -1x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ClickHouseKeeperHasNoQuorum"}', value: 1}

  - name: the first fault of a cause
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_unrepaired_faults{namespace="db",installation="chi/events",cause="missing-tables"}'
        values: _x10 1x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ClickHouseFaultNeedsIntervention"}', value: 1}

  - name: a rollout halts
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Halted"}'
        values: 0x9 1x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="ClickHouseRolloutHalted"}', value: 1}

  - name: a paused upgrade is forgotten
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Paused"}'
        values: 0x9 1x170
      - series: 'kubectl_clickhouse_operator_suspended{namespace="db",installation="chi/events"}'
        values: 1x180
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 69m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ClickHouseRolloutForgotten"}', value: 1}

  - name: an aborted upgrade leaves the operator suspended
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Running"}'
        values: 1x9 0x170
      - series: 'kubectl_clickhouse_operator_suspended{namespace="db",installation="chi/events"}'
        values: 1x180
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 69m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="ClickHouseOperatorLeftSuspended"}', value: 1}

  - name: the login is refused
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_hosts{namespace="db",installation="chi/events",state="Unknown"}'
        values: 0x9 2x170
      - series: 'kubectl_clickhouse_unrepaired_faults{namespace="db",installation="chi/events",cause="probe-failed"}'
        values: _x10 1x170
      - series: 'kubectl_clickhouse_shard_healthy_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x9 0x170
      - series: 'kubectl_clickhouse_shard_state{namespace="db",installation="chi/events",shard="main/0",state="Unknown"}'
        values: _x10 1x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ClickHouseHealerCannotProbe"}', value: 1}

  - name: the probes stop
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_last_probe_timestamp_seconds{namespace="db",installation="chi/events"}'
        values: 0+60x10 600x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="ClickHouseHealerCannotProbe"}', value: 1}

  - name: a permission is revoked
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_missing_permissions'
        values: 0x9 1x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ClickHouseHealerLacksPermissions"}', value: 1}

  - name: the healer cannot watch the API server
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x9 1x170
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ClickHouseHealerDown"}', value: 1}

  - name: the healer stops
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x9 stale
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ClickHouseHealerDown"}', value: 1}

  - name: a healthy upgrade of two hours, in which each host loads for 30 minutes
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_missing_permissions'
        values: 0x180
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Running"}'
        values: 0x9 1x120 0x50
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chi/events",state="Done"}'
        values: 0x130 1x50
      - series: 'kubectl_clickhouse_operator_suspended{namespace="db",installation="chi/events"}'
        values: 0x9 1x120 0x50
      - series: 'kubectl_clickhouse_shard_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x180
      - series: 'kubectl_clickhouse_shard_healthy_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x9 1x30 2x1 1x30 2x110
      - series: 'kubectl_clickhouse_shard_replicas{namespace="db",installation="chi/events",shard="main/1"}'
        values: 1x180
      - series: 'kubectl_clickhouse_shard_healthy_replicas{namespace="db",installation="chi/events",shard="main/1"}'
        values: 1x79 0x30 1x70
      - series: 'kubectl_clickhouse_hosts{namespace="db",installation="chi/events",state="Unknown"}'
        values: 0x40 1 0x140
      - series: 'kubectl_clickhouse_last_probe_timestamp_seconds{namespace="db",installation="chi/events"}'
        values: 0+60x180
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[3h]))
        eval_time: 3h

  - name: a healthy rollout of Keeper
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chk/keeper",state="Running"}'
        values: 0x9 1x30 0x140
      - series: 'kubectl_clickhouse_quorum_members{namespace="db",installation="chk/keeper"}'
        values: 3x180
      - series: 'kubectl_clickhouse_quorum_headroom{namespace="db",installation="chk/keeper"}'
        values: 1x9 0x30 1x140
      - series: 'kubectl_clickhouse_rollout_state{namespace="db",installation="chk/single",state="Running"}'
        values: 0x9 1x30 0x140
      - series: 'kubectl_clickhouse_quorum_members{namespace="db",installation="chk/single"}'
        values: 1x180
      - series: 'kubectl_clickhouse_quorum_headroom{namespace="db",installation="chk/single"}'
        values: 0x9 -1x30 0x140
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[3h]))
        eval_time: 3h

  - name: installations with spec.stop
    interval: 1m
    input_series:
      - series: 'kubectl_clickhouse_view_stale'
        values: 0x180
      - series: 'kubectl_clickhouse_shard_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 2x180
      - series: 'kubectl_clickhouse_shard_healthy_replicas{namespace="db",installation="chi/events",shard="main/0"}'
        values: 0x180
      - series: 'kubectl_clickhouse_shard_state{namespace="db",installation="chi/events",shard="main/0",state="Stopped"}'
        values: 1x180
      - series: 'kubectl_clickhouse_quorum_members{namespace="db",installation="chk/keeper"}'
        values: 3x180
      - series: 'kubectl_clickhouse_quorum_headroom{namespace="db",installation="chk/keeper"}'
        values: 0x180
      - series: 'kubectl_clickhouse_quorum_state{namespace="db",installation="chk/keeper",state="Stopped"}'
        values: 1x180
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[3h]))
        eval_time: 3h
