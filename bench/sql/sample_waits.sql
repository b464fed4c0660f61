-- Samples what the writers wait for, every 10 ms or so for :seconds, and prints
-- each wait event with its count.  No wait event means running or runnable.
CREATE FUNCTION pg_temp.sample_waits(seconds float8) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	until timestamptz := clock_timestamp() + make_interval(secs => seconds);
BEGIN
	LOOP
		RETURN QUERY
			SELECT coalesce(wait_event_type || '/' || wait_event, 'CPU')
			FROM pg_stat_activity
			WHERE datname = current_database() AND application_name = 'loadgen writer';
		EXIT WHEN clock_timestamp() > until;
		PERFORM pg_stat_clear_snapshot(), pg_sleep(0.005 + random() * 0.01);
	END LOOP;
END
$$;

SELECT event, count(*) FROM pg_temp.sample_waits(:seconds) event GROUP BY event;
