# Prometheus's alerting rules. The thresholds suit a live feed; a flat-out replay is meant to lag.
groups:
  - name: claimwatch
    rules:
      - alert: ClaimwatchWorkersAbsent
        expr: absent(claimwatch_server_up)
        for: 10m
        annotations:
          summary: No worker is running.
      - alert: ClaimwatchServerAway
        expr: min by (server) (claimwatch_server_up) == 0
        for: 2m
        annotations:
          summary: A worker cannot reach {{ $labels.server }}.
      - alert: ClaimwatchFallingBehind
        expr: max by (stage) (claimwatch_lag_records) > 1000 and max by (stage) (deriv(claimwatch_lag_records[10m])) > 0
        for: 10m
        annotations:
          summary: The backlog of {{ $labels.stage }} is growing. Kafka drops what outlasts its retention.
      - alert: ClaimwatchDeadLetters
        expr: sum(rate(claimwatch_items_total{outcome="dead_letter"}[10m])) / sum(rate(claimwatch_items_total[10m])) > 0.01
        for: 10m
        annotations:
          summary: Over 1% of items are dead letters. See the table dead_letters.
      - alert: ClaimwatchNoInput
        expr: sum(rate(claimwatch_items_total[10m])) == 0
        for: 10m
        annotations:
          summary: Nothing is coming in. Is the feed running?
