-- stream_retry_group.
\ir groups.psql

SELECT stream_create_group('g', 'o/', max_attempts => 2) \gset
SELECT count(stream_append_batch('o/' || s, '{1,2,3}')) FROM unnest('{parked,retrying,released,trimmed,due,working}'::text[]) s \gset
SELECT take('g', max_streams => 5) \gset
SELECT stream_ack(c(), 'o/parked', 1), stream_fail(c(), 'o/parked', 2, 'no', give_up => true),
	stream_fail(c(), 'o/retrying', 1, 'later', '1 h'), stream_fail(c(), 'o/trimmed', 1, give_up => true),
	stream_fail(c(), 'o/due', 1, 'soon', '0'), stream_release(c(), '1 h'), stream_trim('o/trimmed', 3) \gset
SELECT is(take('g', max_streams => 1), 'o/working:1 o/working:2 o/working:3', 'there is a stream in each state');
SELECT is(figures('g'), '1/1/2/2 15 2', 'as the view shows');

BEGIN;
SELECT stream_retry_group('g') AS inside \gset
ROLLBACK;
SELECT is(:'inside' || ' ' || figures('g'), '4 1/1/2/2 15 2', 'a retry is rolled back with its transaction');

SELECT is(stream_retry_group('g', 'o/parked'), 1::bigint, 'one stream is retried');
SELECT is(standing('g', 'o/parked'), 'ready 1+2', 'at the entry that failed, without its attempts');
SELECT is(standing('g', 'o/retrying'), 'retrying 0+3 1 later', 'and no other');
SELECT is(stream_retry_group('g', s), 0::bigint, 'there is nothing to retry in ' || s) FROM unnest('{o/parked,o/due,o/working,o/none}'::text[]) s;
SELECT is(stream_retry_group('g'), 3::bigint, 'the others are, and a trimmed one stops none');
SELECT is(stream_ack(c()), 3::bigint, 'a claim in hand goes on');
SELECT is(take('g'), 'o/due:1#2 o/due:2 o/due:3 o/parked:2 o/parked:3 o/retrying:1 o/retrying:2 o/retrying:3 '
	'o/released:1 o/released:2 o/released:3 o/trimmed:3', 'all come now, from their first attempt');
SELECT is(figures('g'), '0/5/0/0 12 2', 'what was trimmed counts as missed');
SELECT is(stream_fail(c(), 'o/retrying', 1, retry_in => '1 h'), false, 'the next failure is the first of two');
SELECT stream_ack(c()), stream_delete('o/retrying') \gset
SELECT is(stream_retry_group('g'), 0::bigint, 'a deleted stream is not retried');

-- Dead letters.
SELECT stream_create_group('d', 'p/', max_attempts => 9, dead_letters => 'dead') \gset
CALL fill('p/a', 3);
SELECT take('d'), stream_fail(c(), 'p/a', 2, give_up => true), take('d'), stream_fail(c(), 'p/a', 1, retry_in => '1 h') \gset
SELECT is(stream_retry_group('d') || take('d'), '1p/a:1', 'an entry that is a dead letter already stays one');
SELECT stream_ack(c()), stream_close('dead'), take('d'), stream_fail(c(), 'p/a', 3, give_up => true) \gset
SELECT alike(standing('d', 'p/a'), 'retrying 2+1 1 could not write%', 'a stream owes a letter');
SELECT is(stream_retry_group('d') || take('d'), '1p/a:3', 'its entry comes again in place of the letter');

SELECT raises($$stream_retry_group('none')$$, '42704');
SELECT raises('stream_retry_group(NULL)', '22004');
SELECT raises($$stream_retry_group('g', 'p/a')$$, '22023', 'a stream that the group does not cover');
SELECT raises($$stream_retry_group('g', '')$$, '22023');

SELECT * FROM finish();
