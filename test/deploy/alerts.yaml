# For promtool: a well worker raises no alert, and an ill one raises each.
rule_files: [../../examples/deploy/alerts.yaml]
tests:
  - input_series:
      - {series: 'toolhost_ready', values: 1x40}
      - {series: 'toolhost_running_calls{tier="gvisor"}', values: 8x40}
      - {series: 'toolhost_running_calls_limit{tier="gvisor"}', values: 16x40}
      - {series: 'toolhost_queued_calls{tier="gvisor"}', values: 1x40}
      - {series: 'toolhost_queued_calls_limit{tier="gvisor"}', values: 0x40}
      - {series: 'toolhost_calls_total{tool="t",tier="gvisor"}', values: 0+1000x40}
      - {series: 'toolhost_call_duration_seconds_count{tool="t",tier="gvisor"}', values: 0+1000x40}
      - {series: 'toolhost_errors_total{tool="t",tier="gvisor",code="busy"}', values: 0+1x40}
      - {series: 'toolhost_errors_total{tool="t",tier="gvisor",code="invalid_input"}', values: 0+500x40}
      - {series: 'toolhost_pool_ready{tool="t",tier="gvisor"}', values: 2x40}
      - {series: 'toolhost_pool_misses_total{tool="t",tier="gvisor"}', values: 0+10x40}
      - {series: 'toolhost_pool_ready{tool="unused",tier="gvisor"}', values: 0x40}
      - {series: 'toolhost_pool_misses_total{tool="unused",tier="gvisor"}', values: 1x40}
      - {series: 'toolhost_audit_stream_up', values: 1x40}
      - {series: 'toolhost_audit_spool_bytes', values: 0x40}
      - {series: 'toolhost_audit_spool_limit_bytes', values: 100x40}
      - {series: 'toolhost_audit_lost_records_total', values: 5x40}
    interval: 1m
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - input_series:
      - {series: 'toolhost_ready', values: 0x40}
      - {series: 'toolhost_running_calls{tier="gvisor"}', values: 16x40}
      - {series: 'toolhost_running_calls_limit{tier="gvisor"}', values: 16x40}
      - {series: 'toolhost_queued_calls{tier="gvisor"}', values: 900x40}
      - {series: 'toolhost_queued_calls_limit{tier="gvisor"}', values: 1024x40}
      - {series: 'toolhost_calls_total{tool="t",tier="gvisor"}', values: 0+1000x40}
      - {series: 'toolhost_call_duration_seconds_count{tool="t",tier="gvisor"}', values: 0+900x40}
      - {series: 'toolhost_errors_total{tool="t",tier="gvisor",code="busy"}', values: 0+100x40}
      - {series: 'toolhost_errors_total{tool="t",tier="gvisor",code="memory_limit"}', values: 0+100x40}
      - {series: 'toolhost_pool_ready{tool="t",tier="gvisor"}', values: 0x40}
      - {series: 'toolhost_pool_misses_total{tool="t",tier="gvisor"}', values: 0+900x40}
      - {series: 'toolhost_audit_stream_up', values: 0x40}
      - {series: 'toolhost_audit_spool_bytes', values: 90x40}
      - {series: 'toolhost_audit_spool_limit_bytes', values: 100x40}
      - {series: 'toolhost_audit_lost_records_total', values: 0+1x40}
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="ToolhostSlotsSaturated"}', value: 1}
          - {labels: '{alertname="ToolhostQueueSaturated"}', value: 1}
          - {labels: '{alertname="ToolhostCallsRefused"}', value: 1}
          - {labels: '{alertname="ToolhostToolAtItsLimit"}', value: 1}
          - {labels: '{alertname="ToolhostPoolEmpty"}', value: 1}
          - {labels: '{alertname="ToolhostPoolTooSmall"}', value: 1}
          - {labels: '{alertname="ToolhostNoWorker"}', value: 1}
          - {labels: '{alertname="ToolhostAuditStreamDown"}', value: 1}
          - {labels: '{alertname="ToolhostAuditSpoolFilling"}', value: 1}
          - {labels: '{alertname="ToolhostAuditRecordsLost"}', value: 1}
