# Prometheus rules on the metrics of queries.yaml.  Each "runbook" is a section of
# the manual: put the address of your copy in front, to make it a link.
groups:
  - name: streams
    rules:
      - alert: StreamsGroupLag
        expr: streams_group_lag_seconds > 300
        for: 5m
        annotations:
          summary: Add workers if ready_seconds is high too, else look at stream_lag().
          runbook: docs/runbook.md#lag-grows
      - alert: StreamsConsumerLag
        expr: streams_consumer_lag_seconds > 300
        for: 5m
        annotations:
          summary: The consumer has stopped or is too slow.
          runbook: docs/runbook.md#lag-grows
      - alert: StreamsFeedConsumerLag
        expr: streams_feed_consumer_lag_seconds > 300
        for: 5m
        annotations:
          summary: The feed consumer has stopped or is too slow. stream_feed_consumers has its prefix.
          runbook: docs/runbook.md#lag-grows
      - alert: StreamsPauseForgotten
        expr: streams_group_pause_age_seconds > 1800
        annotations:
          summary: The group has been paused for half an hour. stream_resume_group ends that.
          runbook: docs/runbook.md#a-group-is-still-paused
      - alert: StreamsParked
        expr: streams_group_parked_streams > 0
        annotations:
          summary: Read last_error in stream_lag(), mend the cause, and call stream_retry_group.
          runbook: docs/runbook.md#a-stream-is-parked
      - alert: StreamsOldBlocker
        expr: streams_blocker_age_seconds > 60
        annotations:
          summary: An open transaction holds readers back. stream_blockers names it.
          runbook: docs/runbook.md#readers-are-stuck
      - alert: StreamsRetentionOverdue
        expr: streams_retention_overdue_seconds > 120
        for: 5m
        annotations:
          summary: Retention is paused, blocked or without a worker slot.
          runbook: docs/runbook.md#retention-is-overdue
      - alert: StreamsScheduleOverdue
        expr: streams_schedule_overdue_seconds > 60
        for: 1m
        annotations:
          summary: A scheduled entry is not being appended. Look at stream_scheduled and stream_status.
          runbook: docs/runbook.md#scheduled-entries-are-late
      - alert: StreamsNotifierStuck
        expr: streams_notifier_pending_seconds > 5
        for: 1m
        annotations:
          summary: Listeners are not being woken. Look at stream_status.
          runbook: docs/runbook.md#listeners-are-not-woken
      - alert: StreamsWorkerFailing
        expr: streams_notifier_error_age_seconds < 120
        for: 5m
        annotations:
          summary: Read last_error in stream_status.
          runbook: docs/runbook.md#a-background-worker-fails
