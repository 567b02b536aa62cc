# Prometheus alert rules for Pillion. The thresholds are starting points.
#
# Every replica reports the whole subscription's backlog, hence `max`. An app at zero replicas reports nothing, so also
# alert on its scaler's errors.
groups:
  - name: pillion
    rules:
      - alert: PillionBacklogIsOld
        expr: max by (namespace, app_id, component, topic) (pillion_oldest_message_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message of {{ $labels.topic }} has been unfinished for {{ $value | humanizeDuration }} in {{ $labels.app_id }}"
          next_step: "`pillion status` shows whether it waits, runs or is being retried."

      - alert: PillionCallIsOverdue
        expr: sum by (namespace, app_id, component, topic) (pillion_overdue_running_calls) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.topic }} in {{ $labels.app_id }} have outlasted their expectedDuration: {{ $value }}"
          next_step: "`pillion status --sidecar URL` lists them, and `pillion cancel` parks one that is stuck."

      # It holds until the letters are replayed or purged.
      - alert: PillionHasParkedLetters
        expr: max by (namespace, app_id, component, topic) (pillion_backlog_messages{state="dead"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.topic }} are parked in {{ $labels.app_id }}: {{ $value }}"
          next_step: "`pillion dead list` says why, and `pillion dead replay` sends them back."

      # A counter first appears with its first event, which `increase` alone would miss.
      - alert: PillionSentDeadLetters
        expr: |
          sum by (namespace, app_id, component, topic) (
            increase(pillion_messages_total{ending="dead_lettered"}[10m]) > 0
            or pillion_messages_total{ending="dead_lettered"} unless pillion_messages_total offset 10m
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app_id }} has sent messages of {{ $labels.topic }} to its dead-letter topic"
          next_step: "`pillion dead list` says why."

      - alert: PillionLostLeases
        expr: |
          sum by (namespace, app_id, component, topic) (
            increase(pillion_lost_leases_total[10m]) > 0
            or pillion_lost_leases_total unless pillion_lost_leases_total offset 10m
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app_id }} lost messages of {{ $labels.topic }} to another replica, which may repeat their work"
          next_step: "Look for a frozen or starved sidecar, or an outage of the broker. An idempotencyKey stops the repeats."
