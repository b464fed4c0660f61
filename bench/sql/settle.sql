-- Waits until the last trial's connections are gone and the extension's workers
-- have nothing left to do, so that no trial pays for another.
DO $$
BEGIN
	FOR attempt IN 1..12000 LOOP
		IF NOT EXISTS (SELECT FROM pg_stat_activity
					   WHERE datname = current_database()
						 AND (application_name LIKE 'loadgen %' OR backend_type = 'streams retention'))
		   AND NOT EXISTS (SELECT FROM stream_status WHERE database = current_database() AND pending > 0)
		   AND NOT EXISTS (SELECT FROM stream_rechecks)
		THEN
			RETURN;
		END IF;
		COMMIT;
		PERFORM pg_sleep(0.01);
	END LOOP;
	RAISE 'the server did not come to rest in two minutes';
END
$$;
