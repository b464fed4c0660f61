-- The wording of each error.  The pgTAP tests check the SQLSTATEs.

SELECT stream_append_batch('s', '{a,b,c,d}', key => 'k'), stream_trim('s', 3), stream_close('ended', 'failed');

-- ST001
SELECT stream_append('ended', 'x');
SELECT stream_touch('ended');
SELECT stream_close('ended');

-- ST002
SELECT stream_append('s', 'x', expected_seq => 3);
SELECT stream_append_batch('absent', '{}', expected_seq => 3);

-- ST003
SELECT * FROM stream_read('s', 1);
SELECT stream_seek('c', 's', 1);
SELECT stream_seek('c', 's', 2), stream_trim('s', 4);
SELECT * FROM stream_consume('c', 's');

-- ST004
SELECT * FROM stream_read('s', 5);
SELECT * FROM stream_read('absent', 5);
SELECT * FROM stream_read('s', stream_id => 99);
SELECT stream_append('s', 'x', stream_id => 99);
SELECT stream_append('absent', 'x', stream_id => 99);
SELECT stream_configure('absent', ttl => '1 day');
SELECT stream_seek('c', 's', 5);
SELECT stream_seek('c', 'absent', 0);

-- ST005
SELECT stream_append('s', 'x', key => 'k');

-- 22004
SELECT stream_append(NULL, 'x');
SELECT stream_append('s', NULL);
SELECT stream_append_batch('s', '{a,NULL}');
SELECT stream_close('s', NULL);
SELECT stream_trim('s', NULL);
SELECT * FROM stream_consume(NULL, 's');
SELECT * FROM stream_read_many(NULL);

-- 22023
SELECT stream_append('', 'x');
SELECT stream_append(repeat('n', 256), 'x');
SELECT stream_append(E'two\nlines', 'x');
SELECT stream_append('s', 'x', key => '');
SELECT stream_append('s', 'x', expected_seq => -1);
SELECT stream_append('s', 'x', stream_id => 0);
SELECT stream_append_batch('s', '{{a},{b}}');
SELECT * FROM stream_read('s', -1);
SELECT * FROM stream_read('s', max_entries => 0);
SELECT * FROM stream_read('s', max_entries => NULL);
SELECT * FROM stream_read('s', wait => '-1 s');
SELECT * FROM stream_read_many('{s,t}', '{0}');
SELECT stream_create('t', ttl => '2000 years');
SELECT stream_create('t', max_entries => -1);
SELECT stream_notify('', 'x');
SELECT stream_notify(repeat('c', 64), 'x');
SELECT stream_notify('c', repeat('x', 8000));
SELECT stream_grant('public', 'write');
SET streams.default_ttl = 'soon';
SET streams.default_ttl = '-1 day';

-- 54000
SET streams.max_entry_size = '1kB';
SELECT stream_append('s', repeat('x', 1025));
RESET streams.max_entry_size;

-- 42501, 42704, and a revoke that matches nothing
CREATE ROLE regress_user;
SET ROLE regress_user;
SELECT stream_append('s', 'x');
SELECT * FROM stream_read('s');
SELECT * FROM stream_consume('c', 's');
SELECT stream_delete('s');
SELECT stream_grant('regress_user', 'read');
RESET ROLE;
SELECT stream_revoke('regress_user', 'read', 'chat:');
DROP ROLE regress_user;
SELECT stream_grant('regress_user', 'read');

-- 25006
BEGIN READ ONLY;
SELECT stream_append('s', 'x');
ROLLBACK;

-- 0A000
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT * FROM stream_read('s', wait => '1 s');
ROLLBACK;

BEGIN;
SELECT stream_append('s', 'x');
PREPARE TRANSACTION 'regress_append';
BEGIN;
SELECT stream_notify('c', 'x');
PREPARE TRANSACTION 'regress_notify';
BEGIN;
SELECT seq FROM stream_consume('new', 's');
PREPARE TRANSACTION 'regress_consume';
\echo :LAST_ERROR_SQLSTATE

-- 39P01
CREATE TABLE misused (id integer);
CREATE TRIGGER t BEFORE INSERT ON misused FOR EACH ROW EXECUTE FUNCTION stream_capture('s');
INSERT INTO misused VALUES (1);
CREATE OR REPLACE TRIGGER t AFTER INSERT ON misused FOR EACH ROW EXECUTE FUNCTION stream_capture();
INSERT INTO misused VALUES (1);
DROP TABLE misused;

-- None of it changed anything.
SELECT stream, first_seq, last_seq FROM stream_list();

DROP EXTENSION streams;
CREATE EXTENSION streams;
