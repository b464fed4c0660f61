-- A session forgets what it knew about an extension that was dropped.
CREATE ROLE regress_user;
SELECT stream_grant('regress_user', 'append');
SET ROLE regress_user;
SELECT stream_append_batch('s', '{a,b,c}'), stream_close('ended');
RESET ROLE;

-- Nothing is left behind.
DROP EXTENSION streams;
SELECT relname FROM pg_class WHERE relname LIKE 'stream\_%'
UNION ALL SELECT proname FROM pg_proc WHERE proname LIKE 'stream\_%'
UNION ALL SELECT typname FROM pg_type WHERE typname LIKE 'stream\_%';

-- The old ids now belong to other names, and the grant is gone.
CREATE EXTENSION streams;
SELECT stream_append('ended', 'x'), stream_append('s', 'y');
SELECT stream, stream_id, seq, data FROM stream_read_many('{ended,s}') ORDER BY 1;
SET ROLE regress_user;
SELECT stream_append('s', 'x');
RESET ROLE;

-- A drop that rolls back.
BEGIN;
DROP EXTENSION streams;
CREATE EXTENSION streams;
SELECT stream_append_batch('s', '{1,2,3,4,5}');
ROLLBACK;
SELECT stream_append('s', 'z');

-- Commits and rollbacks whose appends have lost their tables.
BEGIN;
SELECT stream_append('s', 'dropped'), stream_notify('c', 'x');
DROP EXTENSION streams;
COMMIT;
BEGIN;
CREATE EXTENSION streams;
SELECT stream_append('s', 'rolled back');
ROLLBACK;
BEGIN;
CREATE EXTENSION streams;
SELECT stream_append('s', 'old');
DROP EXTENSION streams;
CREATE EXTENSION streams;
SELECT stream_append('s', 'new');
COMMIT;
SELECT seq, data FROM stream_read('s');

-- A capture trigger keeps the extension from being dropped by accident.
CREATE TABLE captured (id integer);
CREATE TRIGGER capture AFTER INSERT ON captured FOR EACH ROW EXECUTE FUNCTION stream_capture('s');
DROP EXTENSION streams;
DROP TABLE captured;

-- Everything is documented in the catalog.
SELECT pg_describe_object(classid, objid, 0) AS without_comment
FROM pg_depend d JOIN pg_extension e ON e.oid = refobjid AND extname = 'streams'
WHERE deptype = 'e' AND obj_description(objid, classid::regclass::name) IS NULL
	AND (classid <> 'pg_type'::regclass OR objid IN (SELECT oid FROM pg_type WHERE typtype = 'd'));

DROP ROLE regress_user;
DROP EXTENSION streams;
CREATE EXTENSION streams;
