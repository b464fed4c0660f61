-- A tour of the API, as a user would type it.

-- The first append creates a stream.  Each returns its entry's seq.
SELECT stream_append('chat:42', 'Hello');
SELECT stream_append_batch('chat:42', ARRAY[', ', 'world']);
SELECT stream_append('chat:42', jsonb_build_object('tokens', 3));
SELECT stream_append('chat:42', '\xcafe'::bytea);

-- A reader keeps the last seq it has seen, and asks for what follows.
SELECT seq, data, bytes FROM stream_read('chat:42', after => 0, max_entries => 3);
SELECT seq, data, bytes FROM stream_read('chat:42', after => 3);
SELECT seq, data, bytes FROM stream_read('chat:42', after => 5, wait => '10 ms');

-- Appends are part of the transaction.
BEGIN;
SELECT stream_append('chat:42', 'never mind');
ROLLBACK;

-- With a key, a retry writes nothing.  With expected_seq, a stale writer fails.
SELECT stream_append('chat:42', '!', key => 'token-6');
SELECT stream_append('chat:42', '!', key => 'token-6');
SELECT stream_append('chat:42', '?', expected_seq => 5);

-- The end is an entry too.  A reader that is already there gets it again.
SELECT stream_close('chat:42');
SELECT seq, data, end_status FROM stream_read('chat:42', after => 5);
SELECT seq, data, end_status FROM stream_read('chat:42', after => 7);

-- A trigger turns a table's changes into a stream.
CREATE TABLE orders (id integer, item text);
CREATE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON orders
FOR EACH ROW EXECUTE FUNCTION stream_capture('orders');
INSERT INTO orders VALUES (1, 'tea'), (2, 'rice');
UPDATE orders SET item = 'green tea' WHERE id = 1;

-- A consumer's checkpoint moves with its transaction.
BEGIN;
SELECT seq, data FROM stream_consume('billing', 'orders');
ROLLBACK;
SELECT seq FROM stream_consume('billing', 'orders', max_entries => 2);
SELECT * FROM stream_consumers;

-- One call serves many streams, each from its own cursor.
SELECT stream, seq, end_status, error
FROM stream_read_many('{chat:42,orders,gone}', '{6,1,9}', raise_errors => false)
ORDER BY stream, seq;

-- Settings, trimming and deleting.
SET intervalstyle = postgres;
SELECT stream_create('chat:43', ttl => '1 day', idle_timeout => '1 hour', metadata => '{"user": 7}');
SELECT stream_trim('chat:42', before_seq => 4);
SELECT stream, stream_id, first_seq, last_seq, end_status, ttl, idle_timeout, metadata FROM stream_list('chat:');
SELECT stream_delete('chat:42');

-- Other roles need a grant on a prefix of the name.
CREATE ROLE regress_web;
SELECT stream_grant('regress_web', 'read', 'chat:');
SET ROLE regress_web;
SELECT stream FROM stream_list();
SELECT seq FROM stream_read('orders');
RESET ROLE;

DROP ROLE regress_web;
DROP TABLE orders;
DROP EXTENSION streams;
CREATE EXTENSION streams;
