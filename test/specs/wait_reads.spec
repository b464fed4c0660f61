# Whatever makes entries readable wakes a waiting read.  The writer acts only
# once the reader sleeps, and the wait outlasts statement_timeout, so a missed
# wake-up shows as an error.

setup
{
	CREATE PROCEDURE await_reader() LANGUAGE plpgsql AS $$
	BEGIN
		WHILE NOT EXISTS (SELECT FROM pg_stat_activity
						  WHERE application_name = 'isolation/wait_reads/reader'
							AND wait_event_type IN ('Extension', 'Lock'))
		LOOP
			PERFORM pg_sleep(0.001), pg_stat_clear_snapshot();
		END LOOP;
	END $$;
	SELECT stream_append('s', 'first');
}
teardown	{ DROP PROCEDURE await_reader; DROP EXTENSION streams; CREATE EXTENSION streams; }

session writer
setup				{ SET statement_timeout = '30 s'; BEGIN; SAVEPOINT p; }
step append			{ SELECT stream_append('s', 'awaited'); }
step create			{ SELECT stream_append('new', 'awaited'); }
step close			{ SELECT stream_close('s'); }
step delete			{ SELECT stream_delete('s'); }
step take			{ SELECT seq FROM stream_consume('c', 's'); }
step commit			{ CALL await_reader(); COMMIT; }
step rollback		{ CALL await_reader(); ROLLBACK; }
step undo			{ CALL await_reader(); ROLLBACK TO p; }
step lock			{ CALL await_reader(); LOCK stream_catalog, stream_entries, stream_checkpoints; SELECT stream_append('s', 'awaited'); COMMIT; }
step lock_entries	{ LOCK stream_entries; }
step commit_late	{ CALL await_reader(); SELECT FROM pg_sleep(0.05); COMMIT; }
step cancel			{ CALL await_reader(); SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = 'isolation/wait_reads/reader'; }
step finish			{ COMMIT; }

session other
step behind			{ SELECT stream_append('s', 'behind'); }
step register		{ SELECT stream_seek('c', 's', 1); }

session reader
setup				{ SET statement_timeout = '30 s'; SET deadlock_timeout = '1 ms'; }
step read			{ SELECT seq, data, end_status FROM stream_read('s', 1, wait => '1 hour'); }
step read_many		{ SELECT stream, seq, data, error FROM stream_read_many(ARRAY['s', 'new'], ARRAY[1, 0], wait => '1 hour', raise_errors => false); }
step consume		{ SELECT seq, data FROM stream_consume('c', 's', wait => '1 hour'); }

permutation append read(*) commit
permutation close read(*) commit
permutation delete read(*) commit
permutation create read_many(*) commit
permutation delete read_many(*) commit
permutation register append consume(*) commit

# A rollback releases the entry behind it.
permutation append behind read(*) rollback
permutation append behind read(*) undo finish

# A second caller of a consumer gets its turn when the first is done.
permutation take behind consume(*) commit
permutation take consume(*) rollback
permutation register behind take consume(*) rollback

# A sleeping reader holds no table lock, and can be cancelled.
permutation read(*) lock
permutation register consume(*) lock
permutation read(*) cancel finish

# The wake-up comes in mid-read, during a wait for a lock.  That wait outlasts
# deadlock_timeout, whose timer would else rouse the reader later on.
permutation lock_entries append read(*) commit_late
permutation register lock_entries append consume(*) commit_late
