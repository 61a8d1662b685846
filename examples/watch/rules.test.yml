# promtool test rules rules.test.yml
rule_files: [rules.yml]
tests:
  - name: A fault fires until it clears, and once across a change of leader. A simulated one does not.
    interval: 1m
    input_series:
      - series: railwright_alert_start_time_seconds{job="railwright", instance="a", id="1", rule="host.silent", severity="error", place="gpu7"}
        values: _ 100 100 stale
      - series: railwright_alert_start_time_seconds{job="railwright", instance="b", id="1", rule="host.silent", severity="error", place="gpu7"}
        values: _ _ 100 100 stale
      - series: railwright_simulated{job="railwright", instance="a"}
        values: 0x5
      - series: railwright_alert_start_time_seconds{job="railwright", instance="demo", id="2", rule="host.silent", severity="error", place="node1"}
        values: 100x5
      - series: railwright_simulated{job="railwright", instance="demo"}
        values: 1x5
    alert_rule_test:
      - {alertname: RailwrightFault, eval_time: 0m}
      - alertname: RailwrightFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: railwright, id: "1", rule: host.silent, severity: error, place: gpu7}
            exp_annotations: {summary: "host.silent at gpu7. `railwright status` has the fix."}
      - {alertname: RailwrightFault, eval_time: 4m}

  - name: One controller goes and another leads, and then that goes too.
    interval: 1m
    input_series:
      - {series: 'railwright_leader{instance="a"}', values: 1 1 stale}
      - {series: 'railwright_leader{instance="b"}', values: 0 0 0 1 1 1 0x5}
      - {series: 'up{job="railwright", instance="a"}', values: 1 1 0x9}
      - {series: 'up{job="other", instance="c"}', values: 0x11}
    alert_rule_test:
      - {alertname: RailwrightNoLeader, eval_time: 2m}
      - {alertname: RailwrightNoLeader, eval_time: 5m}
      - alertname: RailwrightNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: error}
            exp_annotations: {summary: "No controller leads, so the cluster is not being watched."}
      - {alertname: RailwrightControllerDown, eval_time: 6m}
      - alertname: RailwrightControllerDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: railwright, instance: a, severity: warning}
            exp_annotations: {summary: The controller at a does not answer.}

  - name: A controller in trouble, beside a healthy one with a long interval.
    interval: 1m
    input_series:
      - {series: 'railwright_tick_interval_seconds{instance="a"}', values: 1x20}
      - {series: 'railwright_tick_interval_seconds{instance="b"}', values: 60x20}
      - {series: 'railwright_tick_age_seconds{instance="a"}', values: 0+60x20}
      - {series: 'railwright_tick_age_seconds{instance="b"}', values: 59x20}
      - {series: 'railwright_tick_duration_seconds{instance="a"}', values: 0.8x20}
      - {series: 'railwright_tick_duration_seconds{instance="b"}', values: 0.8x20}
      - {series: 'railwright_alerts_left_out{instance="a"}', values: 7x20}
      - {series: 'railwright_alerts_left_out{instance="b"}', values: 0x20}
      - {series: 'railwright_webhook_messages_total{instance="a", outcome="failed"}', values: 0 0 1x18}
      - {series: 'railwright_webhook_messages_total{instance="b", outcome="delivered"}', values: 0+1x20}
    alert_rule_test:
      - alertname: RailwrightRulesStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: error}
            exp_annotations: {summary: The controller at a has stopped running its rules. Check its store.}
      - {alertname: RailwrightControllerOverloaded, eval_time: 9m}
      - alertname: RailwrightControllerOverloaded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: The rules take over half of the time at a. Raise --interval.}
      - alertname: RailwrightTooManyFaults
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: error}
            exp_annotations: {summary: So many alerts are open that 7 more cannot open.}
      - alertname: RailwrightWebhookFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: Alerts from a did not reach the webhook.}
      - {alertname: RailwrightWebhookFailing, eval_time: 20m}
