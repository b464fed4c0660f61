-- psql -XAtq -v stream=NAME -f with_psql.sql
\set ON_ERROR_STOP on

SELECT stream_channel(:'stream') AS channel \gset
LISTEN :"channel";

BEGIN;
SELECT stream_append(:'stream', 'héllo');
SELECT stream_append(:'stream', '{"n": 1}'::jsonb);
SELECT stream_append(:'stream', '\x00ff'::bytea);
SELECT stream_append_batch(:'stream', ARRAY['a', 'b']);
SELECT stream_append_batch(:'stream', ARRAY['{"n": 2}']::jsonb[]);
SELECT stream_append_batch(:'stream', ARRAY['\x01', '\x02']::bytea[]);
COMMIT;

-- psql prints a notification after the next command that ends.
SELECT seq, data, bytes FROM stream_read(:'stream', after => 0);
