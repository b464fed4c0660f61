-- stream_trim_finished.
\ir groups.psql

CALL fill('o/1', 6);
SELECT is(stream_trim_finished('o/1'), 0::bigint, 'a stream that nobody consumes keeps everything');
SELECT is(stream_trim_finished('absent'), 0::bigint, 'a missing stream has nothing to trim');

SELECT stream_seek('slow', 'o/1', 2), stream_seek('fast', 'o/1', 5) \gset
SELECT stream_create_group('g', 'o/', max_attempts => 1), stream_create_group('elsewhere', 'p/') \gset
SELECT is(stream_trim_finished('o/1'), 0::bigint, 'a group that has not begun holds everything');

SELECT is(take('g', 4), 'o/1:1 o/1:2 o/1:3 o/1:4');
SELECT is(stream_trim_finished('o/1'), 0::bigint, 'claimed entries are not finished');
SELECT stream_ack(c(), 'o/1', 3) \gset
SELECT is(stream_trim_finished('o/1'), 2::bigint, 'the slowest consumer decides');
SELECT stream_drop_consumer('slow', 'o/1'), stream_fail(c(), 'o/1', 4) \gset
SELECT is(stream_trim_finished('o/1'), 1::bigint, 'then the group, which is parked');
SELECT is(entries('o/1'), '4:e4 5:e5 6:e6');
SELECT is(figures('g'), '0/0/0/1 3 0', 'which has missed nothing');

SELECT stream_drop_group('g'), stream_create_group('late', 'o/', from_start => false) \gset
SELECT is(stream_trim_finished('o/1'), 2::bigint, 'a group needs nothing from before its start');

SELECT stream_close('o/1'), stream_drop_consumer('fast', 'o/1') \gset
SELECT is(take('late'), 'o/1:7');
SELECT stream_ack(c()) \gset
SELECT is(stream_trim_finished('o/1'), 1::bigint, 'a group alone is enough');
SELECT is(entries('o/1'), '7:[done]', 'the end entry stays');

SELECT raises('stream_trim_finished(NULL)', '22004');
DROP ROLE IF EXISTS trimmer;
CREATE ROLE trimmer;
SELECT count(stream_grant('trimmer', privilege)) FROM unnest('{read,append,consume}'::text[]) privilege \gset
SET ROLE trimmer;
SELECT raises($$stream_trim_finished('o/1')$$, '42501');
RESET ROLE;
SELECT stream_grant('trimmer', 'manage', 'o/') \gset
SET ROLE trimmer;
SELECT succeeds($$stream_trim_finished('o/1')$$);
RESET ROLE;
DROP ROLE trimmer;

SELECT finish();
