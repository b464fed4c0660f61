-- The stream_id argument tells a stream from a later one of the same name.
\ir setup.psql

CREATE TABLE calls (n serial, call text);
INSERT INTO calls (call) VALUES
	($$stream_append('s', 'x', stream_id => %s)$$),
	($$stream_append('s', '1'::json, stream_id => %s)$$),
	($$stream_append('s', '1'::jsonb, stream_id => %s)$$),
	($$stream_append('s', 'x'::bytea, stream_id => %s)$$),
	($$stream_append('s', 'first', key => 'k', stream_id => %s)$$),
	($$stream_append_batch('s', '{x}', stream_id => %s)$$),
	($$stream_append_batch('s', '{1}'::json[], stream_id => %s)$$),
	($$stream_append_batch('s', '{1}'::jsonb[], stream_id => %s)$$),
	($$stream_append_batch('s', '{x}'::bytea[], stream_id => %s)$$),
	($$stream_append_batch('s', '{}', stream_id => %s)$$),
	($$stream_touch('s', stream_id => %s)$$),
	($$stream_read('s', stream_id => %s)$$),
	($$stream_read('s', 0, wait => '1 min', stream_id => %s)$$),
	($$stream_read_many('{s}', '{0}', stream_ids => '{%s}')$$),
	($$stream_consume('c', 's', stream_id => %s)$$),
	($$stream_close('s', stream_id => %s)$$),
	($$stream_close('s', if_open => true, stream_id => %s)$$);

SELECT stream_append('s', 'first', key => 'k'), stream_create('other') \gset
SELECT stream_id AS old FROM stream_info('s') \gset
SELECT stream_id AS other FROM stream_info('other') \gset

SELECT raises(format(call, :other), 'ST004', 'the id of another stream, ' || call) FROM calls ORDER BY n;
SELECT succeeds(format(call, :old), 'the right id, ' || call) FROM calls ORDER BY n;
SELECT is(last_seq, 10::bigint, 'those calls wrote') FROM stream_info('s');

SELECT stream_delete('s') \gset
SELECT raises(format(call, :old), 'ST004', 'deleted, ' || call) FROM calls ORDER BY n;
SELECT is_empty($$SELECT * FROM stream_info('s')$$, 'with a stream_id nothing is created');

SELECT stream_append('s', 'first', key => 'k') \gset
SELECT cmp_ok(stream_id, '>', :other::bigint, 'a name used again gets a new stream_id') FROM stream_info('s');
SELECT raises(format(call, :old), 'ST004', 'name used again, ' || call) FROM calls ORDER BY n;
SELECT is(entries('s'), '1:first', 'the new stream is untouched');

SELECT raises(format(call, 0), '22023') FROM calls ORDER BY n;

SELECT * FROM finish();
