# For postgres_exporter's --extend.query-path, as a member of pg_monitor.
# All times are in seconds.  No query looks at idle streams.

streams_group:
  query: |
    SELECT group_name, ready_streams, claimed_streams, retrying_streams, parked_streams,
           lag AS lag_entries, missed AS missed_total,
           extract(epoch FROM lag_time)::float8 AS lag_seconds,
           extract(epoch FROM ready_time)::float8 AS ready_seconds
    FROM stream_groups
  metrics:
    - group_name: { usage: LABEL }
    - ready_streams: { usage: GAUGE, description: Streams that a worker could claim }
    - claimed_streams: { usage: GAUGE, description: Streams that are with a worker }
    - retrying_streams: { usage: GAUGE, description: Streams that wait for another attempt }
    - parked_streams: { usage: GAUGE, description: Streams that wait for stream_retry_group }
    - lag_entries: { usage: GAUGE, description: Unfinished entries }
    - lag_seconds: { usage: GAUGE, description: Age of the oldest unfinished entry }
    - ready_seconds: { usage: GAUGE, description: Longest that a stream has been claimable }
    - missed_total: { usage: COUNTER, description: Seqs that were removed before their delivery }

# A series for each group that is paused now.
streams_group_pause:
  query: |
    SELECT group_name, extract(epoch FROM clock_timestamp() - paused_at)::float8 AS age_seconds
    FROM stream_paused_groups
  metrics:
    - group_name: { usage: LABEL }
    - age_seconds: { usage: GAUGE, description: Time since the pause began }

# By consumer name, since a series per stream could be millions.
streams_consumer:
  query: |
    SELECT consumer, sum(lag)::float8 AS lag_entries,
           coalesce(extract(epoch FROM max(lag_time)), 0)::float8 AS lag_seconds,
           count(*) FILTER (WHERE state = 'trimmed') AS trimmed_streams
    FROM (SELECT DISTINCT consumer AS name FROM stream_consumers) AS names, stream_lag(name)
    WHERE kind = 'consumer'
    GROUP BY consumer
  metrics:
    - consumer: { usage: LABEL }
    - lag_entries: { usage: GAUGE, description: Entries behind its checkpoints }
    - lag_seconds: { usage: GAUGE, description: Age of the oldest of them }
    - trimmed_streams: { usage: GAUGE, description: Checkpoints that a trim has overtaken }

# By consumer name, since a series per prefix could be thousands.  One that waits
# for a feed's history to be numbered has no figure.
streams_feed_consumer:
  query: |
    SELECT consumer, extract(epoch FROM max(lag_time))::float8 AS lag_seconds
    FROM stream_feed_consumers
    WHERE lag_time IS NOT NULL
    GROUP BY consumer
  metrics:
    - consumer: { usage: LABEL }
    - lag_seconds: { usage: GAUGE, description: Age of the oldest row that it has not passed }

# Whoever has appended holds this lock, so one query covers every stream.
streams_blocker:
  query: |
    SELECT coalesce(extract(epoch FROM clock_timestamp() - min(xact_start)), 0)::float8 AS age_seconds
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'stream_entries'::regclass AND mode = 'RowExclusiveLock'
      AND datname = current_database()
  metrics:
    - age_seconds:
        {
          usage: GAUGE,
          description: Age of the oldest open transaction that has written to a stream,
        }

streams_retention:
  query: |
    SELECT overdue_streams,
           coalesce(extract(epoch FROM oldest_overdue_age), 0)::float8 AS overdue_seconds
    FROM stream_retention
  metrics:
    - overdue_streams: { usage: GAUGE, description: Streams that wait for retention }
    - overdue_seconds: { usage: GAUGE, description: Longest that one has waited }

streams_schedule:
  query: |
    SELECT overdue_entries,
           coalesce(extract(epoch FROM oldest_overdue_age), 0)::float8 AS overdue_seconds
    FROM stream_scheduled_overdue
  metrics:
    - overdue_entries:
        { usage: GAUGE, description: Scheduled entries that are due and not appended }
    - overdue_seconds: { usage: GAUGE, description: Longest that one has waited }

streams_notifier:
  query: |
    SELECT pending, ticks AS ticks_total, notifications_sent AS notifications_total,
           overflows AS overflows_total,
           coalesce(extract(epoch FROM oldest_pending_age), 0)::float8 AS pending_seconds,
           coalesce(extract(epoch FROM clock_timestamp() - last_error_at)::float8, 'Infinity') AS error_age_seconds
    FROM stream_status
    WHERE database = current_database()
  metrics:
    - pending: { usage: GAUGE, description: Streams and messages not yet announced }
    - pending_seconds: { usage: GAUGE, description: Longest that one has waited }
    - error_age_seconds: { usage: GAUGE, description: Time since a worker last failed }
    - ticks_total: { usage: COUNTER, description: NOTIFY transactions }
    - notifications_total: { usage: COUNTER, description: Notifications sent }
    - overflows_total: { usage: COUNTER, description: Times that the queue overflowed }
