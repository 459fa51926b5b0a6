# promtool test rules deploy/monitoring/alerts.test.yml
# A value is a minute. Each alert must fire in the outage, and neither before nor after.
rule_files: [alerts.yml]
tests:
  - name: a breaker opens once, and later for long
    interval: 1m
    input_series:
      - series: resilience4j_circuitbreaker_state{application="bidservice", name="lookup", state="open"}
        values: 0 1 0 0 0 0 1 1 1 1 1 1 0 0 0 0
      - series: resilience4j_circuitbreaker_state{application="bidservice", name="lookup", state="closed"}
        values: 1x15
    alert_rule_test:
      - { alertname: GmapBreakerOpen, eval_time: 2m, exp_alerts: [] }
      - { alertname: GmapBreakerOpen, eval_time: 4m, exp_alerts: [] }
      - { alertname: GmapBreakerOpen, eval_time: 15m, exp_alerts: [] }
      - alertname: GmapBreakerOpen
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, application: bidservice, name: lookup }
            exp_annotations:
              summary: The breaker lookup of bidservice keeps opening.

  - name: stale bids go from a twentieth to half
    interval: 1m
    input_series:
      - series: gmap_bids_stored_total{check="live"}
        values: 0+100x60
      - series: gmap_bids_stored_total{check="stale"}
        values: 0+5x20 200+100x19 2100x19
    alert_rule_test:
      - { alertname: GmapStaleBids, eval_time: 20m, exp_alerts: [] }
      - { alertname: GmapStaleBids, eval_time: 55m, exp_alerts: [] }
      - alertname: GmapStaleBids
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over a tenth of new bids rely on a stored copy of their tenant.

  - name: a bid stays pending
    interval: 1m
    input_series:
      - series: gmap_bids_pending_oldest_age_seconds
        values: 0+60x15 0x5
    alert_rule_test:
      - { alertname: GmapPendingBidsAreOld, eval_time: 9m, exp_alerts: [] }
      - { alertname: GmapPendingBidsAreOld, eval_time: 18m, exp_alerts: [] }
      - alertname: GmapPendingBidsAreOld
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A bid has been pending for over ten minutes.

  - name: shedding, which probes must not hide
    interval: 1m
    input_series:
      - series: http_server_requests_seconds_count{application="bidservice", uri="/bid", status="201"}
        values: 0+100x60
      - series: http_server_requests_seconds_count{application="bidservice", uri="/actuator/health/readiness", status="200"}
        values: 0+10000x60
      - series: gmap_requests_shed_total{application="bidservice"}
        values: 0x20 5+5x19 100x19
    alert_rule_test:
      - { alertname: GmapShedding, eval_time: 20m, exp_alerts: [] }
      - { alertname: GmapShedding, eval_time: 55m, exp_alerts: [] }
      - alertname: GmapShedding
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, application: bidservice }
            exp_annotations:
              summary: bidservice sheds over 1% of its requests.

  - name: no worker takes a job
    interval: 1m
    input_series:
      - series: gmap_jobs_oldest_age_seconds{application="bidservice"}
        values: 0+60x10 0x5
    alert_rule_test:
      - { alertname: GmapWorkerIsStuck, eval_time: 5m, exp_alerts: [] }
      - { alertname: GmapWorkerIsStuck, eval_time: 13m, exp_alerts: [] }
      - alertname: GmapWorkerIsStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, application: bidservice }
            exp_annotations:
              summary: A job of bidservice has been due for over five minutes.

  - name: a tenth of the bids fail for half an hour, and refused clients do not count
    interval: 1m
    input_series:
      - series: http_server_requests_seconds_count{application="bidservice", uri="/bid", status="201"}
        values: 0+900x120
      - series: http_server_requests_seconds_count{application="bidservice", uri="/bid", status="429"}
        values: 0+100x120
      - series: http_server_requests_seconds_count{application="bidservice", uri="/bid", status="503"}
        values: 0x60 100+100x29 3000x29
    alert_rule_test:
      - { alertname: GmapErrorBudgetBurn, eval_time: 60m, exp_alerts: [] }
      - { alertname: GmapErrorBudgetBurn, eval_time: 64m, exp_alerts: [] }
      - { alertname: GmapErrorBudgetBurn, eval_time: 100m, exp_alerts: [] }
      - alertname: GmapErrorBudgetBurn
        eval_time: 85m
        exp_alerts:
          - exp_labels: { severity: critical, application: bidservice }
            exp_annotations:
              summary: bidservice spends its error budget over 14 times too fast.
