# Only the leader has series, so the rules drop `instance` and `pod`, and look
# back two minutes so that a change of leader does not restart their clocks.
groups:
  - name: bootc-rollout
    rules:
      - alert: BootcRolloutHalted
        expr: |
          max by (namespace, pool) (max_over_time(bootc_rollout_pool_condition{type="Degraded", reason="RolloutHalted"}[2m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "The rollout of pool {{ $labels.pool }} has halted."
          runbook: docs/monitoring.md#bootcrollouthalted

      # A healthy reboot is overdue after a minute, and in a large pool one is
      # always under way. So this outlasts the default rebootTimeoutSeconds, and
      # starts again whenever a node comes back.
      - alert: BootcSlotOverdue
        expr: |
          max by (namespace, pool) (max_over_time(bootc_rollout_slots_overdue[2m])) > 0
          unless
          sum by (namespace, pool) (increase(bootc_rollout_step_duration_seconds_count{step="reboot"}[5m])) > 0
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: "A silent node holds a slot of pool {{ $labels.pool }}."
          runbook: docs/monitoring.md#bootcslotoverdue

      # Budgets slow every drain a little, so this starts again whenever one ends.
      - alert: BootcDrainBlocked
        expr: |
          max by (namespace, pool) (max_over_time(bootc_rollout_nodes_waiting{reason=~"PDBBlocked|DrainTimedOut|DrainImpossible"}[2m])) > 0
          unless
          sum by (namespace, pool) (increase(bootc_rollout_step_duration_seconds_count{step="drain"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A drain in pool {{ $labels.pool }} is blocked."
          runbook: docs/monitoring.md#bootcdrainblocked

      - alert: BootcNodeGatedTooLong
        expr: |
          time() - max by (namespace, pool) (max_over_time(bootc_rollout_oldest_gate_timestamp_seconds[2m])) > 30 * 60
        labels: {severity: warning}
        annotations:
          summary: "A node in {{ with $labels.pool }}pool {{ . }}{{ else }}no pool{{ end }} has been gated for over 30 minutes."
          runbook: docs/monitoring.md#bootcnodegatedtoolong

      - alert: BootcTagNotResolving
        expr: |
          max by (namespace, pool) (max_over_time(bootc_rollout_pool_condition{type="Degraded", reason="TagResolutionError"}[2m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The image tag of pool {{ $labels.pool }} does not resolve."
          runbook: docs/monitoring.md#bootctagnotresolving

      - alert: BootcNoLeader
        expr: |
          max by (namespace) (bootc_rollout_leader) == 0 or absent(bootc_rollout_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No coordinator leads, or none is scraped."
          runbook: docs/monitoring.md#bootcnoleader

      # It does not look back, which would join the gaps of nodes that start one after another.
      - alert: BootcAgentMissing
        expr: |
          max by (namespace, pool) (bootc_rollout_nodes_without_agent) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A Ready node of pool {{ $labels.pool }} has no Ready agent."
          runbook: docs/monitoring.md#bootcagentmissing

      # Waits that the pool asks for have other reasons, and two faults have alerts of their own.
      - alert: BootcRolloutStalled
        expr: |
          max by (namespace, pool) (
            max_over_time(bootc_rollout_pool_condition{type="Reconciling", reason=~"RolloutInProgress|WaitingForRecovery|PDBBlocked|HealthCheckFailed"}[2m])
            or
            max_over_time(bootc_rollout_pool_condition{type="Stalled", reason!~"RolloutHalted|TagResolutionError"}[2m])
          ) == 1
          unless
          sum by (namespace, pool) (increase(bootc_rollout_step_duration_seconds_count{step=~"staging|reboot"}[5m])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The rollout of pool {{ $labels.pool }} has made no progress for 2 hours."
          runbook: docs/monitoring.md#bootcrolloutstalled
