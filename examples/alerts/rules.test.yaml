# promtool test rules rules.test.yaml
rule_files: [rules.yaml]
tests:
  - name: each rule fires for what it is about, a counter's first event included
    interval: 1m
    input_series:
      - {series: 'pillion_oldest_message_age_seconds{topic="old"}', values: 3500+60x20}
      - {series: 'pillion_overdue_running_calls{topic="stuck"}', values: 0x5 1x15}
      - {series: 'pillion_backlog_messages{topic="parked", state="dead"}', values: 2x20}
      - {series: 'pillion_messages_total{topic="first", ending="dead_lettered"}', values: _x15 1x5}
      - {series: 'pillion_lost_leases_total{topic="again"}', values: 1x15 2x5}
      - {series: 'pillion_oldest_message_age_seconds{topic="well"}', values: 5x20}
      - {series: 'pillion_overdue_running_calls{topic="well"}', values: 0x20}
      - {series: 'pillion_backlog_messages{topic="well", state="dead"}', values: 0x20}
      - {series: 'pillion_backlog_messages{topic="well", state="waiting"}', values: 9x20}
      - {series: 'pillion_messages_total{topic="well", ending="handled"}', values: 0+5x20}
      - {series: 'pillion_messages_total{topic="long-ago", ending="dead_lettered"}', values: 3x20}
      - {series: 'pillion_lost_leases_total{topic="long-ago"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PillionBacklogIsOld", topic="old"}', value: 1}
          - {labels: '{alertname="PillionCallIsOverdue", topic="stuck"}', value: 1}
          - {labels: '{alertname="PillionHasParkedLetters", topic="parked"}', value: 1}
          - {labels: '{alertname="PillionSentDeadLetters", topic="first"}', value: 1}
          - {labels: '{alertname="PillionLostLeases", topic="again"}', value: 1}
