-- stream_consume, stream_seek, stream_drop_consumer and the view stream_consumers.
\ir setup.psql

CREATE FUNCTION take(consumer text, stream text, n bigint DEFAULT 1000) RETURNS text
RETURN returned(format('stream_consume(consumer => %L, stream => %L, max_entries => %s)', consumer, stream, n));

-- "checkpoint+lag"
CREATE FUNCTION standing(c text, s text) RETURNS text
RETURN (SELECT checkpoint || '+' || lag FROM stream_consumers WHERE consumer = c AND stream = s);

SELECT columns_are('stream_consumers', ARRAY['consumer', 'stream', 'checkpoint', 'lag']);

CALL fill('s', 5);
CALL fill('other', 1);
SELECT is(take('c', 's', 2), '1:e1 2:e2', 'a new consumer starts at the oldest entry');
SELECT is(standing('c', 's'), '2+3', 'its checkpoint is the last seq returned');
SELECT is(take('c', 's', 1), '3:e3', 'the next call goes on from there');
SELECT is(take('C', 's', 1), '1:e1', 'each consumer has its own checkpoint');
SELECT is(take('c', 'other'), '1:e1', 'in each stream');

BEGIN;
SELECT take('c', 's', 1) AS first \gset
SELECT take('c', 's', 1) AS second \gset
ROLLBACK;
SELECT is(:'first' || ' ' || :'second', '4:e4 5:e5', 'calls in one transaction move on');
SELECT is(standing('c', 's'), '3+2', 'a rollback moves the checkpoint back');

BEGIN;
SAVEPOINT attempt;
SELECT take('c', 's') \gset
ROLLBACK TO attempt;
SELECT is(take('c', 's'), '4:e4 5:e5', 'and redelivers, as a rollback to a savepoint does');
COMMIT;
SELECT is(take('c', 's'), '', 'a commit acknowledges');
SELECT is(standing('c', 's'), '5+0', 'no lag is left');

SELECT is(seq, 1::bigint, 'under LIMIT one row shows') FROM stream_consume('limited', 's') LIMIT 1;
SELECT is(standing('limited', 's'), '1+4', 'and no other is acknowledged');
SELECT results_eq($$SELECT r.seq::int FROM generate_series(1, 3) i, stream_consume('lateral', 's', 1 + i - i) r$$,
	ARRAY[1, 2, 3], 'calls in one statement move on');
SELECT results_eq($$SELECT * FROM stream_consume('whole', 's')$$, $$SELECT * FROM stream_read('s')$$,
	'its rows are those of stream_read, and stay in the stream');

CALL fill('long', 1001);
SELECT is(count(*), 1000::bigint, 'max_entries defaults to 1000') FROM stream_consume('c', 'long');

BEGIN;
SELECT stream_append('s', 'own') \gset
SELECT is(take('c', 's'), '6:own', 'a transaction can consume its own entry');
COMMIT;

SELECT stream_close('s') \gset
SELECT is(take('c', 's'), '7:[done]', 'the end entry comes');
SELECT is(take('c', 's'), '', 'once');

SELECT is(take('c', 'absent'), '', 'a missing stream gives nothing');
SELECT is_empty($$SELECT * FROM stream_info('absent')$$, 'is not created');
SELECT is(standing('c', 'absent'), NULL, 'and gets no checkpoint');
SELECT stream_create('blank') \gset
SELECT is(take('c', 'blank'), '', 'an empty stream gives nothing');
SELECT is(standing('c', 'blank'), '0+0', 'but registers the consumer');

-- stream_seek
SELECT stream_seek('c', 's', 5) \gset
SELECT is(take('c', 's'), '6:own 7:[done]', 'a seek back replays, the end entry included');
SELECT stream_seek(consumer => 'new', stream => 's', after => 7) \gset
SELECT is(standing('new', 's'), '7+0', 'a seek registers a consumer');
SELECT stream_seek('new', 's', 0) \gset
SELECT is(take('new', 's', 1), '1:e1', 'a seek to 0');
SELECT raises($$stream_seek('c', 's', 8)$$, 'ST004', 'a seek past the end');
SELECT raises($$stream_seek('c', 'absent', 0)$$, 'ST004', 'a seek on a missing stream');

-- Trimming
SELECT stream_trim('s', 4) \gset
SELECT raises($$stream_consume('new', 's')$$, 'ST003', 'a checkpoint behind the trimmed entries');
SELECT raises($$stream_seek('new', 's', 2)$$, 'ST003', 'a seek to there');
SELECT is(standing('new', 's'), '1+6', 'both leave the checkpoint alone');
SELECT stream_seek('new', 's', NULL) \gset
SELECT is(take('new', 's', 1), '4:e4', 'a seek to NULL resumes at the oldest entry kept');
SELECT succeeds($$stream_seek('new', 's', 3)$$, 'a seek to just before that entry');
SELECT is(take('late', 's', 1), '4:e4', 'a new consumer starts there too');
SELECT stream_trim('other', 2) \gset
SELECT is(take('late', 'other'), '', 'a new consumer of a stream trimmed to nothing');
SELECT is(standing('late', 'other'), '1+0', 'does not lag');

-- stream_drop_consumer
SELECT is(stream_drop_consumer('c', 's'), true, 'dropping a consumer');
SELECT is(stream_drop_consumer(consumer => 'c', stream => 's'), false, 'dropping it again');
SELECT is(stream_drop_consumer('c', 'absent'), false, 'dropping one of a missing stream');
SELECT is(standing('c', 's'), NULL, 'it is gone from the view');
SELECT is(standing('c', 'other'), '1+0', 'for that stream only');
SELECT is(take('c', 's', 1), '4:e4', 'and its name starts afresh');

SELECT stream_delete('s') \gset
SELECT set_eq('SELECT stream FROM stream_consumers', ARRAY['other', 'long', 'blank'], 'checkpoints go with their stream');
CALL fill('s', 1);
SELECT is(take('c', 's'), '1:e1', 'and do not carry over to a new one of that name');

SELECT * FROM finish();
