-- expected_seq and key.
\ir setup.psql

SELECT raises($$stream_append('s', 'a', expected_seq => 1)$$, 'ST002', 'a missing stream is not at 1');
SELECT is(stream_append('s', 'a', expected_seq => 0), 1::bigint, 'it is at 0');
SELECT raises($$stream_append('s', 'b', expected_seq => 0)$$, 'ST002', 'expected_seq too low');
SELECT raises($$stream_append('s', 'b', expected_seq => 2)$$, 'ST002', 'expected_seq too high');
SELECT is(stream_append('s', 'b', expected_seq => 1), 2::bigint, 'expected_seq is the last seq');
SELECT raises($$stream_append_batch('s', '{c,d}', expected_seq => 1)$$, 'ST002', 'a batch checks it');
SELECT is(stream_append_batch('s', '{c,d}', expected_seq => 2), 4::bigint, 'against the seq before the batch');
SELECT raises($$stream_append_batch('s', '{}', expected_seq => 3)$$, 'ST002', 'an empty batch checks it');
SELECT is(stream_append_batch('s', '{}', expected_seq => 4), 4::bigint, 'and passes when it holds');
SELECT raises($$stream_append_batch('absent', '{}', expected_seq => 3)$$, 'ST002', 'also on a missing stream');
SELECT is(entries('s'), '1:a 2:b 3:c 4:d', 'refused appends left nothing');

SELECT stream_create('created') \gset
SELECT is(stream_append('created', 'a', expected_seq => 0), 1::bigint, 'a created stream is at 0');
SELECT stream_trim('created', 2) \gset
SELECT raises($$stream_append('created', 'b', expected_seq => 0)$$, 'ST002', '0 means no entries ever, not none kept');
SELECT is(stream_append('created', 'b', expected_seq => 1), 2::bigint, 'a trimmed last seq still matches');

BEGIN;
SELECT is(stream_append('s', 'e', expected_seq => 4), 5::bigint, 'in a transaction');
SELECT is(stream_append('s', 'f', expected_seq => 5), 6::bigint, 'expected_seq counts its own entries');
COMMIT;
BEGIN;
SELECT stream_append('s', 'lost') \gset
ROLLBACK;
SELECT is(stream_append('s', 'g', expected_seq => 6), 7::bigint, 'and not those rolled back');

-- key
SELECT is(stream_append('k', 'a', key => 'one'), 1::bigint, 'an append with a key');
SELECT is(stream_append('k', 'a'), 2::bigint, 'equal data without one is new');
SELECT is(stream_append('k', 'a', key => 'one'), 1::bigint, 'a retry returns the first result');
SELECT is(stream_append('k', 'a', key => 'one', expected_seq => 0), 1::bigint, 'ahead of expected_seq');
SELECT is(stream_append_batch('k', '{a}', key => 'one'), 1::bigint, 'also as a batch of one');
SELECT is(stream_append('k', 'a', key => 'One'), 3::bigint, 'keys compare bytewise');
SELECT is(stream_append('k2', 'other', key => 'one'), 1::bigint, 'a key belongs to one stream');
SELECT raises($$stream_append('k', 'b', key => 'one')$$, 'ST005', 'other data');
SELECT raises($$stream_append('k', 'ab', key => 'one')$$, 'ST005', 'longer data');
SELECT raises($$stream_append('k', 'a'::bytea, key => 'one')$$, 'ST005', 'equal bytes as bytea');
SELECT raises($$stream_append('k', 'b', key => 'one', expected_seq => 0)$$, 'ST005', 'other data, ahead of expected_seq');
SELECT raises($$stream_append('k', 'b', key => 'two', expected_seq => 0)$$, 'ST002', 'a new key leaves it to expected_seq');
SELECT is(stream_append('k', 'c', key => 'two'), 4::bigint, 'a refused append does not use up its key');
SELECT is(stream_append_batch('k', '{}', key => 'unused'), 4::bigint, 'an empty batch with a key');
SELECT is(stream_append('k', 'd', key => 'unused'), 5::bigint, 'does not either');
SELECT is(entries('k'), '1:a 2:a 3:a 4:c 5:d', 'retries wrote nothing');

SELECT is(stream_append('j', '{"b":1,"a":2}'::jsonb, key => repeat('k', 255)), 1::bigint, 'a key of 255 bytes');
SELECT is(stream_append('j', '{"a": 2, "b": 1}', key => repeat('k', 255)), 1::bigint, 'jsonb equals its text');

SELECT stream_append('b', 'before') \gset
SELECT is(stream_append_batch('b', '{x,y,z}', key => 'k'), 4::bigint, 'a batch with a key');
SELECT stream_append('b', 'after') \gset
SELECT is(stream_append_batch('b', '{x,y,z}', key => 'k'), 4::bigint, 'is retried as a whole');
SELECT raises(format($$stream_append_batch('b', %L, key => 'k')$$, batch), 'ST005')
FROM unnest(ARRAY['{w,y,z}', '{x,w,z}', '{x,y,w}', '{z,y,x}', '{x,y}', '{y,z}', '{before,x,y,z}', '{xy,"",z}']) batch;
SELECT raises($$stream_append('b', 'z', key => 'k')$$, 'ST005', 'its last element alone');

SELECT stream_close('b') \gset
SELECT is(stream_append_batch('b', '{x,y,z}', key => 'k'), 4::bigint, 'a retry succeeds after a close');
SELECT raises($$stream_append('b', 'w', key => 'k')$$, 'ST005', 'other data after a close');
SELECT raises($$stream_append('b', 'w', key => 'new')$$, 'ST001', 'a new key after a close');
SELECT stream_trim('b', 3) \gset
SELECT is(stream_append_batch('b', '{x,y,z}', key => 'k'), 4::bigint, 'a partly trimmed batch is still recognised');

SELECT stream_trim('k', 2) \gset
SELECT is(stream_append('k', 'e', key => 'one'), 6::bigint, 'a key goes with its trimmed entry');
SELECT stream_delete('k') \gset
SELECT is(stream_append('k', 'f', key => 'two'), 1::bigint, 'and with its deleted stream');

BEGIN;
SELECT stream_append('t', 'lost', key => 'k') \gset
ROLLBACK;
BEGIN;
SELECT is(stream_append('t', 'a', key => 'k'), 1::bigint, 'a rollback frees the key');
SELECT results_eq($$SELECT stream_append('t', 'b', key => 'l') FROM generate_series(1, 2)$$, ARRAY[2, 2]::bigint[],
	'a retry within one statement is a retry');
COMMIT;

SELECT * FROM finish();
