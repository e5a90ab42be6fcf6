# Prometheus alert rules. Scrape each worker's /metrics with the token of a caller that --http-operator names.
groups:
  - name: toolhost-limits
    rules:
      - alert: ToolhostSlotsSaturated
        expr: sum by (tier) (avg_over_time(toolhost_running_calls[5m])) / sum by (tier) (toolhost_running_calls_limit) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.tier }} tier's slots are full. Add workers, or raise --concurrency if CPU and memory allow."
      - alert: ToolhostQueueSaturated
        expr: avg_over_time(toolhost_queued_calls[5m]) / (toolhost_queued_calls_limit > 0) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.tier }} queue of {{ $labels.instance }} is over half full. Add workers."
      - alert: ToolhostCallsRefused
        expr: |
          sum by (tier, code) (rate(toolhost_errors_total{code=~"busy|tier_unavailable"}[5m]))
            / on (tier) group_left sum by (tier) (rate(toolhost_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls for {{ $labels.tier }} get {{ $labels.code }}. toolhost audit --code {{ $labels.code }} says why."
      - alert: ToolhostToolAtItsLimit
        expr: |
          sum by (tool, code) (rate(toolhost_errors_total{code=~"timeout|fuel_exhausted|.+_limit"}[10m]))
            / on (tool) group_left sum by (tool) (rate(toolhost_calls_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.tool }} end in {{ $labels.code }}. Mend the tool, or review a higher limit."

  - name: toolhost-pools
    rules:
      - alert: ToolhostPoolEmpty
        expr: |
          max_over_time(toolhost_pool_ready{tier=~"gvisor|microvm"}[5m]) == 0
            and rate(toolhost_pool_misses_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no {{ $labels.tier }} sandbox ready for {{ $labels.tool }}. See its log, and --pool-memory."
      - alert: ToolhostPoolTooSmall
        expr: |
          sum by (tool, tier) (rate(toolhost_pool_misses_total{tier=~"gvisor|microvm"}[10m]))
            / sum by (tool, tier) (rate(toolhost_call_duration_seconds_count[10m])) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Calls of {{ $labels.tool }} often wait for a {{ $labels.tier }} sandbox. Raise --pool-min, or add workers."

  - name: toolhost-workers
    rules:
      - alert: ToolhostNoWorker
        expr: absent(toolhost_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready. Each one's /readyz says why.
      - alert: ToolhostAuditStreamDown
        expr: toolhost_audit_stream_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot store audit records in JetStream. Its log says why."
      - alert: ToolhostAuditSpoolFilling
        expr: toolhost_audit_spool_bytes / (toolhost_audit_spool_limit_bytes > 0) > 0.5
        labels: {severity: critical}
        annotations:
          summary: "The audit spool of {{ $labels.instance }} is over half full."
      - alert: ToolhostAuditRecordsLost
        expr: increase(toolhost_audit_lost_records_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost audit records."
