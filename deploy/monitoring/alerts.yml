# Prometheus rules for GMAP. docs/monitoring.md says what to do about each.
groups:
  - name: gmap
    rules:
      - alert: GmapBreakerOpen
        # Over a minute, since a breaker is half-open now and then while its dependency is down.
        expr: max by (application, name) (max_over_time(resilience4j_circuitbreaker_state{state=~"open|forced_open"}[1m])) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The breaker {{ $labels.name }} of {{ $labels.application }} keeps opening.

      - alert: GmapStaleBids
        expr: sum(rate(gmap_bids_stored_total{check="stale"}[5m])) / sum(rate(gmap_bids_stored_total[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of new bids rely on a stored copy of their tenant.

      - alert: GmapPendingBidsAreOld
        expr: max(gmap_bids_pending_oldest_age_seconds) > 600
        labels: { severity: warning }
        annotations:
          summary: A bid has been pending for over ten minutes.

      - alert: GmapShedding
        expr: |
          sum by (application) (rate(gmap_requests_shed_total[5m]))
            / sum by (application) (rate(http_server_requests_seconds_count{uri!~"/(actuator|admin).*"}[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.application }} sheds over 1% of its requests."

      - alert: GmapWorkerIsStuck
        expr: max by (application) (gmap_jobs_oldest_age_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A job of {{ $labels.application }} has been due for over five minutes.

      # For a target of 99.9% over 30 days, an hour at this rate spends 2% of the budget.
      # The short window ends the alert soon after the errors.
      - alert: GmapErrorBudgetBurn
        expr: |
          sum by (application) (rate(http_server_requests_seconds_count{uri!~"/(actuator|admin).*", status=~"5.."}[1h]))
            / sum by (application) (rate(http_server_requests_seconds_count{uri!~"/(actuator|admin).*"}[1h])) > 14.4 * 0.001
          and
          sum by (application) (rate(http_server_requests_seconds_count{uri!~"/(actuator|admin).*", status=~"5.."}[5m]))
            / sum by (application) (rate(http_server_requests_seconds_count{uri!~"/(actuator|admin).*"}[5m])) > 14.4 * 0.001
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.application }} spends its error budget over 14 times too fast."
