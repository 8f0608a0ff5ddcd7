# For `promtool test rules`. One sample a minute; `1x9` is ten of them, and `_x9` nine gaps.
rule_files: [../../../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a halt fires at once and ends with a retry
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_pool_condition{pool="a", type="Degraded", reason="RolloutHalted"}', values: _x5 1x10 stale}
      - {series: 'bootc_rollout_pool_condition{pool="b", type="Degraded", reason="NodeDegraded"}', values: 1x30}
    alert_rule_test:
      - {alertname: BootcRolloutHalted, eval_time: 4m, exp_alerts: []}
      - alertname: BootcRolloutHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {pool: a, severity: critical}
            exp_annotations:
              summary: The rollout of pool a has halted.
              runbook: docs/monitoring.md#bootcrollouthalted
      - {alertname: BootcRolloutHalted, eval_time: 19m, exp_alerts: []}

  - name: a dead holder fires across a change of leader, and healthy reboots do not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_slots_overdue{pool="dead", instance="old"}', values: 1x10 stale}
      - {series: 'bootc_rollout_slots_overdue{pool="dead", instance="new"}', values: _x12 1x30}
      - {series: 'bootc_rollout_slots_overdue{pool="slow"}', values: 1x15 0x30}
      - {series: 'bootc_rollout_slots_overdue{pool="busy"}', values: 3x40}
      - {series: 'bootc_rollout_step_duration_seconds_count{pool="busy", step="reboot"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: BootcSlotOverdue, eval_time: 24m, exp_alerts: []}
      - alertname: BootcSlotOverdue
        eval_time: 26m
        exp_alerts:
          - exp_labels: {pool: dead, severity: warning}
            exp_annotations:
              summary: A silent node holds a slot of pool dead.
              runbook: docs/monitoring.md#bootcslotoverdue

  - name: a blocked drain fires, and drains that budgets only slow do not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_nodes_waiting{pool="stuck", reason="PDBBlocked"}', values: 1x8 stale}
      - {series: 'bootc_rollout_nodes_waiting{pool="stuck", reason="DrainTimedOut"}', values: _x9 1x20}
      - {series: 'bootc_rollout_nodes_waiting{pool="busy", reason="PDBBlocked"}', values: 2x30}
      - {series: 'bootc_rollout_step_duration_seconds_count{pool="busy", step="drain"}', values: 0+1x30}
      - {series: 'bootc_rollout_nodes_waiting{pool="queued", reason="NoFreeSlot"}', values: 5x30}
    alert_rule_test:
      - {alertname: BootcDrainBlocked, eval_time: 14m, exp_alerts: []}
      - alertname: BootcDrainBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pool: stuck, severity: warning}
            exp_annotations:
              summary: A drain in pool stuck is blocked.
              runbook: docs/monitoring.md#bootcdrainblocked

  - name: one long wait at the gate fires, with or without a pool, and a stream of short ones does not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_oldest_gate_timestamp_seconds{pool="a"}', values: 0x40}
      - {series: 'bootc_rollout_oldest_gate_timestamp_seconds{}', values: 0x40}
      - {series: 'bootc_rollout_oldest_gate_timestamp_seconds{pool="growing"}', values: 0+60x40}
    alert_rule_test:
      - {alertname: BootcNodeGatedTooLong, eval_time: 29m, exp_alerts: []}
      - alertname: BootcNodeGatedTooLong
        eval_time: 31m
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: A node in pool a has been gated for over 30 minutes.
              runbook: docs/monitoring.md#bootcnodegatedtoolong
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A node in no pool has been gated for over 30 minutes.
              runbook: docs/monitoring.md#bootcnodegatedtoolong

  - name: a tag that stays unresolved fires, and one failed lookup does not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_pool_condition{pool="a", type="Degraded", reason="TagResolutionError"}', values: 1x30}
      - {series: 'bootc_rollout_pool_condition{pool="blip", type="Degraded", reason="TagResolutionError"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: BootcTagNotResolving, eval_time: 14m, exp_alerts: []}
      - alertname: BootcTagNotResolving
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: The image tag of pool a does not resolve.
              runbook: docs/monitoring.md#bootctagnotresolving

  - name: standbys alone fire, and so does no series, but a handover does not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_leader{namespace="ours", instance="old"}', values: 1x4 0x35 stale}
      - {series: 'bootc_rollout_leader{namespace="ours", instance="new"}', values: 0x6 1x12 0x20 stale}
    alert_rule_test:
      - {alertname: BootcNoLeader, eval_time: 6m, exp_alerts: []}
      - {alertname: BootcNoLeader, eval_time: 15m, exp_alerts: []}
      - alertname: BootcNoLeader
        eval_time: 26m
        exp_alerts:
          - exp_labels: {namespace: ours, severity: critical}
            exp_annotations:
              summary: No coordinator leads, or none is scraped.
              runbook: docs/monitoring.md#bootcnoleader
      - alertname: BootcNoLeader
        eval_time: 47m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, or none is scraped.
              runbook: docs/monitoring.md#bootcnoleader

  - name: a missing agent fires, and one that is starting does not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_nodes_without_agent{pool="a"}', values: 1x30}
      - {series: 'bootc_rollout_nodes_without_agent{pool="starting"}', values: 1x3 0x30}
    alert_rule_test:
      - {alertname: BootcAgentMissing, eval_time: 14m, exp_alerts: []}
      - alertname: BootcAgentMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations:
              summary: A Ready node of pool a has no Ready agent.
              runbook: docs/monitoring.md#bootcagentmissing

  - name: no progress fires, and slow progress, a pause, a closed window and a halt do not
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_pool_condition{pool="stuck", type="Reconciling", reason="RolloutInProgress"}', values: 1x130}
      - {series: 'bootc_rollout_step_duration_seconds_count{pool="stuck", step="reboot"}', values: 4x130}
      - {series: 'bootc_rollout_pool_condition{pool="invalid", type="Stalled", reason="InvalidSpec"}', values: 1x130}
      - {series: 'bootc_rollout_pool_condition{pool="slow", type="Reconciling", reason="RolloutInProgress"}', values: 1x130}
      - {series: 'bootc_rollout_step_duration_seconds_count{pool="slow", step="reboot"}', values: 0x60 1x70}
      - {series: 'bootc_rollout_pool_condition{pool="paused", type="Reconciling", reason="Paused"}', values: 0x130}
      - {series: 'bootc_rollout_pool_condition{pool="paused", type="Stalled", reason="Paused"}', values: 0x130}
      - {series: 'bootc_rollout_pool_condition{pool="closed", type="Reconciling", reason="OutsideWindow"}', values: 1x130}
      - {series: 'bootc_rollout_pool_condition{pool="halted", type="Stalled", reason="RolloutHalted"}', values: 1x130}
    alert_rule_test:
      - {alertname: BootcRolloutStalled, eval_time: 119m, exp_alerts: []}
      - alertname: BootcRolloutStalled
        eval_time: 121m
        exp_alerts:
          - exp_labels: {pool: stuck, severity: warning}
            exp_annotations:
              summary: The rollout of pool stuck has made no progress for 2 hours.
              runbook: docs/monitoring.md#bootcrolloutstalled
          - exp_labels: {pool: invalid, severity: warning}
            exp_annotations:
              summary: The rollout of pool invalid has made no progress for 2 hours.
              runbook: docs/monitoring.md#bootcrolloutstalled
