# stream_erase beside those who copy, read or remove the entry.  No step waits
# unless it says so.  A worker has claimed the secret entry.

setup
{
	SELECT stream_create_group('g', 'o/', max_attempts => 9, dead_letters => 'dead');
	SELECT stream_create_group('support', 'dead', max_attempts => 9, dead_letters => 'hopeless');
	SELECT stream_append('o/erased', 'secret');
	CREATE TABLE held AS SELECT claim FROM stream_claim('g');
}
teardown
{
	DROP TABLE held;
	DO $$ BEGIN
		PERFORM stream_erase('o/erased'), stream_drop_group('g'), stream_drop_group('support');
		PERFORM stream_delete(stream) FROM stream_list();
	END $$;
}

session s1
step begin1		{ BEGIN; }
step fail1		{ SELECT stream_fail(claim, 'o/erased', 1, 'secret', '0') FROM held; }
step give_up1	{ SELECT stream_fail(claim, 'o/erased', 1, 'secret', give_up => true) FROM held; }
step hold1		{ UPDATE held SET claim = (SELECT claim FROM stream_claim('g')); }
step ack1		{ SELECT stream_ack(claim) FROM held; }
step redrive1	{ SELECT stream_redrive('g'); }
step support1	{ SELECT stream_fail(claim, stream, seq, data, give_up => true) FROM stream_claim('support'); }
step support_later1	{ SELECT stream_fail(claim, stream, seq, data) FROM stream_claim('support'); }
step second_group1
{
	SELECT stream_create_group('second', 'o/');
	SELECT stream_fail(claim, stream, seq, data, '0') FROM stream_claim('second');
	CREATE TEMP TABLE by_id AS SELECT array_agg(name ORDER BY id) AS groups FROM stream_group_catalog WHERE name IN ('g', 'second');
}
step hold_lower1	{ UPDATE held SET claim = (SELECT claim FROM stream_claim((SELECT groups[1] FROM by_id))); }
step fail_higher1	{ SELECT stream_fail(claim, stream, seq, data) FROM stream_claim((SELECT groups[2] FROM by_id)); }
step drop_second1	{ SELECT stream_drop_group('second'); }
step append1	{ SELECT stream_append('o/erased', 'later'); }
step trim1		{ SELECT stream_trim('o/erased', 2); }
step commit1	{ COMMIT; }
step rollback1	{ ROLLBACK; }

session s2
step begin2		{ BEGIN; }
step snapshot2	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM held; }
step erase2		{ SELECT stream_erase('o/erased', 1); }
step erase_all2	{ SELECT stream_erase('o/erased'); }
step trim_dead2	{ SELECT stream_trim('dead', 2); }
step commit2	{ COMMIT; }
step rollback2	{ ROLLBACK; }

session s3
step take3		{ SELECT seq, data, attempt FROM stream_claim('g'); }
step read3		{ SELECT seq, data FROM stream_read('o/erased'); }
step retry3		{ SELECT stream_retry_group('g'); }
step traces3
{
	SELECT (SELECT count(*) FROM stream_read('dead')) AS letters,
		(SELECT count(*) FROM stream_entries t WHERE t::text ~ 'secret') AS in_entries,
		(SELECT count(*) FROM stream_group_failures t WHERE t::text ~ 'secret') AS in_failures,
		(SELECT count(*) FROM stream_group_redrives t WHERE t::text ~ 'secret') AS in_redrives;
}

# An open entry is not erased.  This comes first, since erasing a whole stream could
# later wait for the sweep of an earlier permutation's.
permutation begin1 append1 erase_all2 commit1 read3

# It waits for whoever is writing a failure, a letter, a redrive, or a letter of one of those.
permutation begin1 fail1 erase2 commit1 traces3
permutation begin1 give_up1 erase2 commit1 traces3
permutation begin1 give_up1 erase2 rollback1 traces3
permutation give_up1 begin1 redrive1 erase2 commit1 traces3
permutation give_up1 begin1 support1 erase2 commit1 traces3
permutation give_up1 redrive1 hold1 begin1 give_up1 erase2 commit1 traces3
permutation snapshot2 give_up1 erase2 commit2 traces3

# Those who come second make no copy.  A letter is owed meanwhile, and a redrive waits.
permutation begin2 erase2 fail1 commit2 traces3
permutation begin2 erase2 give_up1 commit2 traces3 retry3 take3
permutation begin2 erase2 give_up1 rollback2 retry3 take3
permutation give_up1 begin2 erase2 support1 commit2 traces3
permutation give_up1 begin2 erase2 redrive1 commit2 traces3 take3
permutation give_up1 redrive1 hold1 begin2 erase2 give_up1 commit2 traces3

# A letter is being trimmed while another group fails at it.
permutation give_up1 begin2 trim_dead2 support1 commit2 erase2 traces3
permutation give_up1 begin2 trim_dead2 support_later1 commit2 erase2 traces3

# Claims pass over what it has changed, and a claim in hand waits and goes on.
permutation fail1 begin2 erase2 take3 commit2 take3
permutation give_up1 redrive1 begin2 erase2 take3 commit2 take3
permutation fail1 hold1 begin2 erase2 ack1 commit2

# It waits for a failure in one group before it takes the position in another.
# It goes through groups in the order of their ids, which are random.
permutation fail1 second_group1 hold_lower1 begin1 fail_higher1 erase2 ack1 commit1 traces3 drop_second1

# Appends and reads go on, and a trim is waited for.
permutation begin2 erase2 append1 read3 commit2 read3
permutation begin1 trim1 erase2 commit1
