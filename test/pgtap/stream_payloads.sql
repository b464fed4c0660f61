-- Empty, binary, large and toasted payloads; the size limit; the 16 MB stop.
\ir setup.psql

SELECT stream_append('empty', ''), stream_append('empty', ''::bytea) AS b \gset
SELECT results_eq($$SELECT data, bytes, end_status FROM stream_read('empty')$$,
	$$VALUES ('', NULL, NULL), (NULL, ''::bytea, NULL)$$, 'an empty payload is not NULL, and the other column is');

SELECT stream_append('text', U&'tab\0009 line\000A \+01F600') \gset
SELECT is(data, U&'tab\0009 line\000A \+01F600', 'text may hold any character') FROM stream_read('text');

SELECT decode(string_agg(lpad(to_hex(i), 2, '0'), ''), 'hex') AS all_bytes FROM generate_series(0, 255) i \gset
SELECT stream_append('binary', :'all_bytes'::bytea) \gset
SELECT is(bytes, :'all_bytes'::bytea, 'bytes may hold any value') FROM stream_read('binary');

-- Around the short header, the toast threshold and a page, with and without a gain from compression.
CREATE TABLE source (n serial, value bytea);
INSERT INTO source (value)
SELECT substr(pattern, 1, size)
FROM (VALUES
	(convert_to(repeat('a', 1000000), 'UTF8')),
	((SELECT string_agg(sha512(int4send(i)), '') FROM generate_series(1, 16000) i))) AS t (pattern),
	unnest(ARRAY[1, 126, 127, 1950, 2000, 2040, 8100, 8192, 1000000]) size;
CREATE TABLE source_text AS
SELECT n, encode(value, 'hex') AS value, jsonb_build_array(encode(value, 'hex')) AS document FROM source;
CREATE TABLE digests AS
SELECT n, md5(s.value) AS of_bytes, md5(t.value) AS of_text, md5(document::text) AS of_document
FROM source s JOIN source_text t USING (n);

SELECT count(stream_append('bytea', value, key => n::text)) FROM (SELECT * FROM source ORDER BY n) s \gset
SELECT count(stream_append('texts', value)), count(stream_append('jsonb', document)) AS b
FROM (SELECT * FROM source_text ORDER BY n) s \gset
SELECT stream_append_batch('bytea[]', array_agg(value ORDER BY n), key => 'k') FROM source \gset
SELECT stream_append_batch('text[]', array_agg(value ORDER BY n)),
	stream_append_batch('jsonb[]', array_agg(document ORDER BY n)) AS b FROM source_text \gset

SELECT results_eq($$SELECT stream_append('bytea', value, key => n::text) FROM source ORDER BY n$$,
	$$SELECT n::bigint FROM source ORDER BY n$$, 'a retry recognises its data, however that is stored');
SELECT is(stream_append_batch('bytea[]', array_agg(value ORDER BY n), key => 'k'), 18::bigint, 'so does a batch')
FROM source;
SELECT raises($$stream_append('bytea', (SELECT overlay(value PLACING '\x00' FROM 1000000) FROM source WHERE n = 18),
	key => '18')$$, 'ST005', 'and notices a change in the last byte');

-- An entry that still pointed into these tables would now be unreadable.
DROP TABLE source, source_text;

SELECT results_eq(format('SELECT md5(%s) FROM stream_read(%L)', payload, stream),
	format('SELECT %s FROM digests ORDER BY n', digest), stream || ' of every size comes back unchanged')
FROM (VALUES
	('bytea', 'bytes', 'of_bytes'), ('bytea[]', 'bytes', 'of_bytes'),
	('texts', 'data', 'of_text'), ('text[]', 'data', 'of_text'),
	('jsonb', 'data', 'of_document'), ('jsonb[]', 'data', 'of_document')) AS t (stream, payload, digest);

SELECT stream_append('copy', data) FROM stream_entries WHERE md5(data) = (SELECT of_text FROM digests WHERE n = 18) LIMIT 1 \gset
SELECT stream_trim('texts', 19), stream_trim('text[]', 19) AS b \gset
VACUUM stream_entries;
SELECT is(md5(data), (SELECT of_text FROM digests WHERE n = 18), 'a copy of an entry outlives the original')
FROM stream_read('copy');

-- streams.max_entry_size
CREATE FUNCTION megabytes(n integer) RETURNS text RETURN repeat(repeat('x', 1024), 1024 * n);

SELECT is(current_setting('streams.max_entry_size'), '16MB', 'the default limit');
SELECT is(stream_append('largest', megabytes(16)), 1::bigint, 'a payload of exactly the limit fits');
SELECT raises($$stream_append('largest', megabytes(16) || 'x')$$, '54000', 'one byte more');

CREATE TABLE compressed AS SELECT repeat('x', 4000) AS value;
SET streams.max_entry_size = '2kB';
SELECT raises(call, '54000') FROM (VALUES
	($$stream_append('s', repeat('x', 2049)::bytea)$$),
	($$stream_append('s', repeat(U&'\00E9', 1025))$$),
	($$stream_append('s', to_json(repeat('x', 2047)))$$),
	($$stream_append('s', to_jsonb(repeat(E'\n', 1024)))$$),
	($$stream_append('s', (SELECT value FROM compressed))$$),
	($$stream_append_batch('s', ARRAY['x', repeat('x', 2049)])$$),
	($$stream_append_batch('s', ARRAY[to_jsonb(repeat('x', 2047))])$$)) AS t (call);
SELECT is(stream_append('s', to_jsonb(repeat('x', 2046))), 1::bigint, 'jsonb counts as its text');
SELECT is(stream_append_batch('s', array_fill(repeat('x', 2048), '{3}')), 4::bigint, 'the limit is per entry');
SELECT is(length(data), 16 * 1024 * 1024, 'a lower limit does not keep old entries from being read')
FROM stream_read('largest');
SET streams.max_entry_size = '32MB';
SELECT is(stream_append('largest', megabytes(17)), 2::bigint, 'the limit can be raised');
RESET streams.max_entry_size;

-- A read stops once it holds 16 MB.
SELECT stream_append_batch('heavy', array_fill(megabytes(5), '{6}')), stream_append_batch('light', '{a,b}') AS b \gset
SELECT results_eq($$SELECT seq::int FROM stream_read('heavy')$$, ARRAY[1, 2, 3, 4],
	'a read stops at the entry that takes it to 16 MB, uncompressed');
SELECT results_eq($$SELECT seq::int FROM stream_read('heavy', 4)$$, ARRAY[5, 6], 'the next goes on from there');
SELECT results_eq($$SELECT seq::int FROM stream_read('largest')$$, ARRAY[1], 'exactly 16 MB stops it');
SELECT results_eq($$SELECT seq::int FROM stream_read('largest', 1)$$, ARRAY[2], 'a larger entry still comes');
SELECT results_eq($$SELECT seq::int FROM stream_consume('c', 'heavy')$$, ARRAY[1, 2, 3, 4], 'stream_consume stops too');
SELECT results_eq($$SELECT seq::int FROM stream_consume('c', 'heavy')$$, ARRAY[5, 6], 'and acknowledges no more than it returned');

CREATE TABLE served AS SELECT stream, seq FROM stream_read_many('{largest,heavy,light}');
SELECT set_eq('SELECT stream FROM served WHERE seq = 1', ARRAY['largest', 'heavy', 'light'],
	'no stream starves behind a heavy one');
SELECT cmp_ok(count(*), '<', 6::bigint, 'though the call still stops early') FROM served WHERE stream = 'heavy';

SELECT * FROM finish();
