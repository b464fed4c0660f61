# Pauses, retries, redrives and resets that overlap with workers, writers and
# each other.  No step waits unless it says so.
#
# The first entry of o/a is a dead letter, and its second is ready.

setup
{
	SELECT stream_create_group('g', 'o/', max_attempts => 9, dead_letters => 'dead');
	SELECT stream_append_batch('o/a', ARRAY['1', '2']);
	SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('g', 1);
	CREATE TABLE held AS SELECT NULL::uuid AS claim;
}
teardown
{
	DROP TABLE held;
	DO $$ BEGIN PERFORM stream_drop_group('g'); PERFORM stream_delete(stream) FROM stream_list(); END $$;
}

# A worker.
session s1
step begin1		{ BEGIN; }
step hold1		{ UPDATE held SET claim = (SELECT DISTINCT claim FROM stream_claim('g')); }
step take1		{ SELECT stream, seq, attempt FROM stream_claim('g'); }
step ack1		{ SELECT stream_ack(claim) FROM held; }
step put_off1	{ SELECT stream_fail(claim, 'o/a', 2, retry_in => '1 h') FROM held; }
step again1		{ SELECT stream_fail(claim, 'o/a', 1, retry_in => '1 h') FROM held; }
step pause1		{ SELECT stream_pause_group('g', '1 h'); }
step retry1		{ SELECT stream_retry_group('g'); }
step redrive1	{ SELECT stream_redrive('g'); }
step reset1		{ SELECT stream_reset_group('g', '-infinity'); }
step commit1	{ COMMIT; }
step rollback1	{ ROLLBACK; }

# An operator.
session s2
step begin2		{ BEGIN; }
step snapshot2	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM held; }
step pause2		{ SELECT stream_pause_group('g', '1 min'); }
step resume2	{ SELECT stream_resume_group('g'); }
step retry2		{ SELECT stream_retry_group('g'); }
step redrive2	{ SELECT stream_redrive('g'); }
step replay2	{ SELECT stream_reset_group('g', '-infinity'); }
step skip2		{ SELECT stream_reset_group('g', clock_timestamp()); }
step trim2		{ SELECT stream_trim('dead', 2); }
step drop2		{ SELECT stream_drop_group('g'); }
step status2	{ SELECT stream, state, next_seq, worker ~ 'group_operations/s1' AS by_s1, deadline > claimed_at AS leased FROM stream_group_status('g', 'working'); }
step commit2	{ COMMIT; }
step rollback2	{ ROLLBACK; }

# Another worker, and a writer.
session s3
step take3		{ SELECT stream, seq, attempt FROM stream_claim('g') ORDER BY 1, 2; }
step work3		{ SELECT stream, seq, stream_ack(claim, stream, seq) FROM stream_claim('g'); }
step append3	{ SELECT stream_append('o/a', 'x'), stream_append('o/b', 'x'); }
step paused3	{ SELECT resumes_at > now() + '30 min' AS for_long FROM stream_paused_groups; }

session s4
step open4		{ BEGIN; SELECT stream_append('o/a', 'open'), stream_append('o/new', 'open'); }
step commit4	{ COMMIT; }
step rollback4	{ ROLLBACK; }

# A pause counts from its commit.  Two pauses wait for each other, and the longer holds.
permutation begin2 pause2 take3 append3 commit2 take3
permutation begin1 pause1 pause2 commit1 paused3
permutation begin2 pause2 pause1 commit2 paused3
permutation begin1 pause1 resume2 commit1 take3
permutation begin1 pause1 resume2 rollback1 take3
permutation snapshot2 pause1 resume2 commit2 take3

# A pause waits for a reset and a reset for a pause, which it keeps.  Neither outlasts a drop.
permutation begin1 reset1 pause2 commit1 take3 resume2 take3
permutation begin1 pause1 replay2 commit1 paused3
permutation begin1 reset1 skip2 commit1 take3
permutation begin2 drop2 reset1 commit2

# A retry counts from its commit.  Of two, the second waits and finds nothing.
permutation hold1 put_off1 begin2 retry2 take3 commit2 take3
permutation hold1 put_off1 begin1 retry1 retry2 commit1 take3
permutation hold1 put_off1 begin1 retry1 retry2 rollback1 take3
permutation hold1 begin1 put_off1 retry2 commit1 take3

# Of two redrives, the second waits, and the letter comes once.
permutation work3 begin1 redrive1 take3 redrive2 commit1 work3 work3
permutation work3 begin1 redrive1 redrive2 rollback1 work3 work3
permutation work3 snapshot2 redrive1 redrive2 commit2 work3 work3

# A redrive and a trim of its letter wait for each other.
permutation work3 begin1 redrive1 trim2 commit1 work3
permutation work3 begin2 trim2 redrive1 commit2 work3

# A redrive waits for a claim that is open, and an open one holds its stream.
permutation begin1 take1 redrive2 take3 rollback1 work3 work3
permutation redrive2 begin1 take1 status2 take3 rollback1 work3 work3
permutation redrive2 hold1 begin1 ack1 take3 rollback1 take3 ack1 take3

# A reset waits for no worker.  An open acknowledgement commits, and its entry comes again.
permutation hold1 begin1 ack1 replay2 take3 commit1 take3
permutation hold1 begin2 replay2 ack1 commit2 take3
permutation begin1 hold1 replay2 take3 ack1 rollback1
permutation hold1 begin1 put_off1 replay2 commit1 take3

# A redrive takes effect once through a reset, and loses its attempts.
permutation redrive2 hold1 begin1 ack1 skip2 take3 commit1 take3
permutation redrive2 hold1 begin1 ack1 skip2 take3 rollback1 take3
permutation redrive2 hold1 begin1 again1 skip2 take3 commit1 take3
permutation begin1 redrive1 skip2 take3 commit1 take3

# A reset skips no entry that is open at its call, and all else from before.
permutation open4 append3 skip2 take3 commit4 take3
permutation open4 append3 begin2 skip2 commit4 commit2 take3
permutation open4 append3 skip2 skip2 commit4 take3
permutation open4 skip2 rollback4 take3 append3 take3
permutation begin2 skip2 append3 commit2 take3
permutation begin2 skip2 append3 rollback2 take3
