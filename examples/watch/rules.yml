# For the controllers of one cluster. They find faults and causes; these rules pass those on, and watch them.
groups:
  - name: railwright
    rules:
      - alert: RailwrightFault
        # Without `instance`, it stays the same alert when another controller leads.
        expr: |
          max without (instance) (
            railwright_alert_start_time_seconds unless on (job, instance) railwright_simulated == 1
          )
        annotations:
          summary: "{{ $labels.rule }} at {{ $labels.place }}. `railwright status` has the fix."
      - alert: RailwrightTooManyFaults
        expr: railwright_alerts_left_out > 0
        for: 1m
        labels: {severity: error}
        annotations:
          summary: "So many alerts are open that {{ $value }} more cannot open."
      - alert: RailwrightNoLeader
        expr: absent(railwright_leader == 1)
        for: 1m
        labels: {severity: error}
        annotations:
          summary: No controller leads, so the cluster is not being watched.
      - alert: RailwrightControllerDown
        expr: up{job="railwright"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller at {{ $labels.instance }} does not answer."
      - alert: RailwrightRulesStalled
        expr: railwright_tick_age_seconds > 30 + railwright_tick_interval_seconds
        for: 1m
        labels: {severity: error}
        annotations:
          summary: "The controller at {{ $labels.instance }} has stopped running its rules. Check its store."
      - alert: RailwrightControllerOverloaded
        expr: avg_over_time(railwright_tick_duration_seconds[5m]) > railwright_tick_interval_seconds / 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rules take over half of the time at {{ $labels.instance }}. Raise --interval."
      - alert: RailwrightWebhookFailing
        expr: sum without (outcome) (increase(railwright_webhook_messages_total{outcome!="delivered"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Alerts from {{ $labels.instance }} did not reach the webhook."
