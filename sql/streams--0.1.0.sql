\echo Use "CREATE EXTENSION streams" to load this file. \quit

-- The target schema may hold objects that other roles created, so nothing here
-- may resolve to one by accident: what belongs to Postgres is found in
-- pg_catalog, which comes first, and every function is written in C.

--
-- Tables.  src/tables.c lists their columns and indexes, and checks them.
--

CREATE TABLE stream_catalog (
	id				bigint NOT NULL,
	created_at		timestamptz NOT NULL,
	touched_at		timestamptz NOT NULL,
	trimmed_seq		bigint NOT NULL,
	counted_seq		bigint NOT NULL,
	counted_entries	bigint NOT NULL,
	due_at			timestamptz,
	max_entries		bigint,
	ttl				interval,
	max_age			interval,
	idle_timeout	interval,
	name			text COLLATE pg_catalog."C",
	metadata		jsonb,
	CONSTRAINT stream_catalog_pkey PRIMARY KEY (id),
	CONSTRAINT stream_catalog_name UNIQUE (name)
) WITH (
	fillfactor = 90,
	autovacuum_vacuum_scale_factor = 0.05,
	vacuum_truncate = off
);
CREATE INDEX stream_catalog_due ON stream_catalog (due_at) WHERE due_at IS NOT NULL;

COMMENT ON TABLE stream_catalog IS 'one row per stream';
COMMENT ON COLUMN stream_catalog.name IS 'NULL once deleted, until the remains are swept';
COMMENT ON COLUMN stream_catalog.trimmed_seq IS 'highest seq that was trimmed, or 0';
COMMENT ON COLUMN stream_catalog.counted_seq IS 'how far retention has found entries readable, and counted them';
COMMENT ON COLUMN stream_catalog.counted_entries IS 'entries kept up to counted_seq';
COMMENT ON COLUMN stream_catalog.due_at IS 'when retention next looks at the stream';

-- Eight columns at most: a ninth would lengthen every row's header by 8 bytes.
-- Truncation is off because it takes an exclusive lock, which stalls appends
-- and cancels reads on standbys, to free pages that the next appends refill.
CREATE TABLE stream_entries (
	stream_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	created_at		timestamptz NOT NULL,
	batch_size		integer,
	data			text,
	bytes			bytea,
	end_status		text,
	key				text COLLATE pg_catalog."C",
	CONSTRAINT stream_entries_pkey PRIMARY KEY (stream_id, seq)
) WITH (
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_cost_limit = 2000,
	vacuum_index_cleanup = on,
	vacuum_truncate = off
);
CREATE UNIQUE INDEX stream_entries_key ON stream_entries (stream_id, key) WHERE key IS NOT NULL;

COMMENT ON TABLE stream_entries IS 'entries of all streams; follow one with stream_read, since selecting by seq can skip';
COMMENT ON COLUMN stream_entries.key IS 'retry key, on the last entry of its call';
COMMENT ON COLUMN stream_entries.batch_size IS 'entries that the call with this key wrote';

CREATE TABLE stream_checkpoints (
	stream_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	consumer		text COLLATE pg_catalog."C" NOT NULL,
	CONSTRAINT stream_checkpoints_pkey PRIMARY KEY (stream_id, consumer)
) WITH (
	fillfactor = 50,
	vacuum_truncate = off
);
COMMENT ON TABLE stream_checkpoints IS 'last seq that each consumer acknowledged';

-- Not unique, so that writers who ask at the same time do not wait.
CREATE TABLE stream_rechecks (
	stream_id		bigint NOT NULL
) WITH (vacuum_truncate = off);
CREATE INDEX stream_rechecks_stream ON stream_rechecks (stream_id);
ALTER TABLE stream_rechecks REPLICA IDENTITY FULL;
COMMENT ON TABLE stream_rechecks IS 'streams that retention should look at before they are due';

CREATE TABLE stream_grants (
	role			regrole NOT NULL,
	privilege		text COLLATE pg_catalog."C" NOT NULL,
	prefix			text COLLATE pg_catalog."C" NOT NULL,
	CONSTRAINT stream_grants_pkey PRIMARY KEY (role, privilege, prefix)
);
COMMENT ON TABLE stream_grants IS 'privileges by role and name prefix; role "-" is public';

CREATE SEQUENCE stream_last_id MINVALUE 0;
COMMENT ON SEQUENCE stream_last_id IS 'last stream_id handed out';

-- Left out of dumps, which keeps retention off a database under restore.
CREATE SEQUENCE stream_activated MINVALUE 0;
COMMENT ON SEQUENCE stream_activated IS '1 once a function has written here; retention waits for that';

SELECT pg_catalog.setval('stream_last_id'::regclass, 0::bigint, true),
	   pg_catalog.setval('stream_activated'::regclass, 0::bigint, true);

SELECT pg_catalog.pg_extension_config_dump('stream_catalog'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_entries'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_checkpoints'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_rechecks'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_last_id'::regclass, ''::text);

-- A dropped role would be dumped as a number, and could name another role later.
SELECT pg_catalog.pg_extension_config_dump('stream_grants'::regclass,
	'WHERE role::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles UNION ALL SELECT 0)'::text);

--
-- Writing
--

CREATE FUNCTION stream_append(stream text, data text,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_text' LANGUAGE C;
COMMENT ON FUNCTION stream_append(text, text, bigint, text, bigint) IS 'append text; returns its seq';

CREATE FUNCTION stream_append(stream text, data json,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_text' LANGUAGE C;
COMMENT ON FUNCTION stream_append(text, json, bigint, text, bigint) IS 'append json as text; returns its seq';

CREATE FUNCTION stream_append(stream text, data jsonb,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_jsonb' LANGUAGE C;
COMMENT ON FUNCTION stream_append(text, jsonb, bigint, text, bigint) IS 'append jsonb as text; returns its seq';

CREATE FUNCTION stream_append(stream text, data bytea,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_bytea' LANGUAGE C;
COMMENT ON FUNCTION stream_append(text, bytea, bigint, text, bigint) IS 'append bytes; returns their seq';

-- No array type is preferred, so an untyped array would match all four batch
-- functions.  The first argument breaks the tie: only the text[] one takes
-- plain text there.
CREATE DOMAIN stream_name AS text;
COMMENT ON DOMAIN stream_name IS 'text; makes an untyped batch resolve to text[]';

CREATE FUNCTION stream_append_batch(stream text, data text[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_batch' LANGUAGE C;
COMMENT ON FUNCTION stream_append_batch(text, text[], bigint, text, bigint) IS 'append consecutive entries; returns the last seq';

CREATE FUNCTION stream_append_batch(stream stream_name, data json[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_batch' LANGUAGE C;
COMMENT ON FUNCTION stream_append_batch(stream_name, json[], bigint, text, bigint) IS 'append consecutive entries; returns the last seq';

CREATE FUNCTION stream_append_batch(stream stream_name, data jsonb[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_batch' LANGUAGE C;
COMMENT ON FUNCTION stream_append_batch(stream_name, jsonb[], bigint, text, bigint) IS 'append consecutive entries; returns the last seq';

CREATE FUNCTION stream_append_batch(stream stream_name, data bytea[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_batch' LANGUAGE C;
COMMENT ON FUNCTION stream_append_batch(stream_name, bytea[], bigint, text, bigint) IS 'append consecutive entries; returns the last seq';

CREATE FUNCTION stream_close(stream text, status text DEFAULT 'done',
	if_open boolean DEFAULT false, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_close(text, text, boolean, bigint) IS 'append the end entry; returns its seq';

CREATE FUNCTION stream_touch(stream text, stream_id bigint DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_touch(text, bigint) IS 'restart the ttl and idle_timeout clocks';

CREATE FUNCTION stream_notify(channel text, payload text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_notify(text, text) IS 'pg_notify without the cluster-wide commit lock';

CREATE FUNCTION stream_capture()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_capture() IS 'AFTER ROW trigger: append each change to the stream named by its argument';

--
-- Reading
--

CREATE FUNCTION stream_read(stream text, after bigint DEFAULT NULL,
	max_entries bigint DEFAULT 1000, wait interval DEFAULT '0', stream_id bigint DEFAULT NULL)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_read(text, bigint, bigint, interval, bigint) IS 'entries after a cursor, in order, never skipping';

CREATE FUNCTION stream_read_many(streams text[], after bigint[] DEFAULT NULL,
	max_entries bigint DEFAULT 1000, wait interval DEFAULT '0',
	raise_errors boolean DEFAULT true, stream_ids bigint[] DEFAULT NULL)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, error text)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_read_many(text[], bigint[], bigint, interval, boolean, bigint[]) IS 'stream_read for several streams, one cursor each';

CREATE FUNCTION stream_consume(consumer text, stream text,
	max_entries bigint DEFAULT 1000, wait interval DEFAULT '0', stream_id bigint DEFAULT NULL)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_consume(text, text, bigint, interval, bigint) IS 'read after a named checkpoint and move it; commit acknowledges';

CREATE FUNCTION stream_seek(consumer text, stream text, after bigint)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_seek(text, text, bigint) IS 'move a checkpoint; NULL is the oldest entry kept';

CREATE FUNCTION stream_drop_consumer(consumer text, stream text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_drop_consumer(text, text) IS 'remove a checkpoint; true if it existed';

CREATE FUNCTION stream_info(stream text)
RETURNS TABLE (stream text, stream_id bigint, first_seq bigint, last_seq bigint,
	end_status text, created_at timestamptz, ttl interval, max_entries bigint,
	max_age interval, idle_timeout interval, metadata jsonb)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 1;
COMMENT ON FUNCTION stream_info(text) IS 'state and settings of a stream; no row if there is none';

CREATE FUNCTION stream_list(prefix text DEFAULT '')
RETURNS TABLE (stream text, stream_id bigint, first_seq bigint, last_seq bigint,
	end_status text, created_at timestamptz, ttl interval, max_entries bigint,
	max_age interval, idle_timeout interval, metadata jsonb)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
COMMENT ON FUNCTION stream_list(text) IS 'stream_info of each readable stream with this prefix, by name';

CREATE FUNCTION stream_channel(stream text)
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION stream_channel(text) IS 'the channel that announces a stream';

--
-- Lifecycle
--

CREATE FUNCTION stream_create(stream text, ttl interval DEFAULT NULL,
	max_entries bigint DEFAULT NULL, max_age interval DEFAULT NULL,
	idle_timeout interval DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_create(text, interval, bigint, interval, interval, jsonb) IS 'create a stream; false if it exists';

CREATE FUNCTION stream_configure(stream text, ttl interval DEFAULT NULL,
	max_entries bigint DEFAULT NULL, max_age interval DEFAULT NULL,
	idle_timeout interval DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_configure(text, interval, bigint, interval, interval, jsonb) IS 'change settings; NULL keeps one, zero clears it';

CREATE FUNCTION stream_trim(stream text, before_seq bigint)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_trim(text, bigint) IS 'remove entries below a seq; returns how many';

CREATE FUNCTION stream_delete(stream text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_delete(text) IS 'remove a stream and its checkpoints; true if it existed';

--
-- Access
--

CREATE FUNCTION stream_grant(role text, privilege text, prefix text DEFAULT '')
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_grant(text, text, text) IS 'allow read, append, consume or manage on names with a prefix';

CREATE FUNCTION stream_revoke(role text, privilege text, prefix text DEFAULT '')
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_revoke(text, text, text) IS 'undo the stream_grant with the same arguments';

--
-- Watching
--

CREATE FUNCTION stream_blockers(stream text)
RETURNS TABLE (pid integer, xid xid, seq bigint, xact_start timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION stream_blockers(text) IS 'open transactions that hold back readers of a stream';

CREATE FUNCTION stream_get_status()
RETURNS TABLE (database name, worker_pid integer, pending bigint,
	oldest_pending_age interval, ticks bigint, notifications_sent bigint,
	overflows bigint, last_error text, last_error_at timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION stream_get_status() IS 'rows of stream_status';

CREATE VIEW stream_status AS SELECT * FROM stream_get_status();
COMMENT ON VIEW stream_status IS 'notification queue and worker of each database';

CREATE FUNCTION stream_get_consumers()
RETURNS TABLE (consumer text, stream text, checkpoint bigint, lag bigint)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 100;
COMMENT ON FUNCTION stream_get_consumers() IS 'rows of stream_consumers';

CREATE VIEW stream_consumers AS SELECT * FROM stream_get_consumers();
COMMENT ON VIEW stream_consumers IS 'checkpoints on the streams that the caller may read or consume';

--
-- Privileges.  The functions check the caller themselves, so all may call them.
-- ALTER DEFAULT PRIVILEGES must neither open the tables nor close the functions.
--

DO $$
DECLARE
	member record;
BEGIN
	FOR member IN
		SELECT DISTINCT c.oid::regclass AS relation, a.grantee
		FROM pg_catalog.pg_depend d
		JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'streams'::name
		JOIN pg_catalog.pg_class c ON c.oid = d.objid,
		LATERAL pg_catalog.aclexplode(c.relacl) a
		WHERE d.classid = 'pg_catalog.pg_class'::regclass::oid
		  AND d.refclassid = 'pg_catalog.pg_extension'::regclass::oid
		  AND a.grantee <> c.relowner
	LOOP
		EXECUTE 'REVOKE ALL ON '::text || member.relation::text || ' FROM '::text ||
			CASE member.grantee WHEN 0::oid THEN 'PUBLIC' ELSE member.grantee::regrole::text END;
	END LOOP;

	FOR member IN
		SELECT p.oid::regprocedure AS signature
		FROM pg_catalog.pg_depend d
		JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'streams'::name
		JOIN pg_catalog.pg_proc p ON p.oid = d.objid
		WHERE d.classid = 'pg_catalog.pg_proc'::regclass::oid
		  AND d.refclassid = 'pg_catalog.pg_extension'::regclass::oid
		  AND p.proacl IS NOT NULL
	LOOP
		EXECUTE 'GRANT EXECUTE ON FUNCTION '::text || member.signature::text || ' TO PUBLIC'::text;
	END LOOP;
END
$$;

GRANT SELECT ON stream_status, stream_consumers TO PUBLIC;

-- For pg_dump.
GRANT SELECT ON stream_catalog, stream_entries, stream_checkpoints, stream_rechecks,
	stream_grants, stream_last_id, stream_activated TO pg_database_owner;
