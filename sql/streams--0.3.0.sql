\echo Use "CREATE EXTENSION streams" to load this file. \quit

-- The target schema may hold objects that other roles created, so nothing here
-- may resolve to one by accident: what belongs to Postgres is found in
-- pg_catalog, which comes first, and every function is written in C.

--
-- Tables of streams.  The library lists their columns and indexes, and checks them.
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
	vacuum_truncate = off,
	toast.vacuum_truncate = off
);
CREATE INDEX stream_catalog_due ON stream_catalog (due_at) WHERE due_at IS NOT NULL;
-- As jsonb, names would be in the order of the database's collation, which a new C library can change.
CREATE INDEX stream_catalog_deleted ON stream_catalog ((metadata::text) COLLATE pg_catalog."C")
	WHERE name IS NULL AND metadata IS NOT NULL;

COMMENT ON TABLE stream_catalog IS 'one row per stream';
COMMENT ON COLUMN stream_catalog.name IS 'NULL once deleted, until the remains are swept';
COMMENT ON COLUMN stream_catalog.trimmed_seq IS 'highest seq that was trimmed, or 0';
COMMENT ON COLUMN stream_catalog.counted_seq IS 'how far retention has found entries readable, and counted them';
COMMENT ON COLUMN stream_catalog.counted_entries IS 'entries kept up to counted_seq';
COMMENT ON COLUMN stream_catalog.due_at IS 'when retention next looks at the stream';
COMMENT ON COLUMN stream_catalog.metadata IS 'once the stream is deleted, its former name';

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
	vacuum_truncate = off,
	toast.vacuum_truncate = off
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
	vacuum_truncate = off,
	toast.vacuum_truncate = off
);
COMMENT ON TABLE stream_checkpoints IS 'last seq that each consumer acknowledged';

-- Not unique, so that writers who ask at the same time do not wait.  A request to
-- restart the stream's clocks has bit 62 set in stream_id; see rechecks.c.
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

-- Nothing is cached and no stream depends on a row, so the check is all the guard
-- that this table needs.
CREATE TABLE stream_prefixes (
	prefix			text COLLATE pg_catalog."C" NOT NULL,
	ttl				interval,
	max_entries		bigint,
	max_age			interval,
	idle_timeout	interval,
	CONSTRAINT stream_prefixes_pkey PRIMARY KEY (prefix),
	CONSTRAINT stream_prefixes_range CHECK (max_entries >= 0::bigint
		AND LEAST(ttl, max_age, idle_timeout) >= '0'::interval
		AND GREATEST(ttl, max_age, idle_timeout) <= '1000 years'::interval)
);
COMMENT ON TABLE stream_prefixes IS 'settings that new streams get by their name; NULL is not set, zero is none';

CREATE SEQUENCE stream_last_id MINVALUE 0;
COMMENT ON SEQUENCE stream_last_id IS 'last stream_id handed out';

-- Left out of dumps, which keeps retention off a database under restore.
CREATE SEQUENCE stream_activations MINVALUE 0;
COMMENT ON SEQUENCE stream_activations IS '1 once a function has written here; retention waits for that';

SELECT pg_catalog.setval('stream_last_id'::regclass, 0::bigint, true),
	   pg_catalog.setval('stream_activations'::regclass, 0::bigint, true);

--
-- Tables of feeds.  A feed's id and all its feed_seqs come from one counter.
--

CREATE TABLE stream_feed_catalog (
	id				bigint NOT NULL,
	start_seq		bigint NOT NULL,
	history_end		bigint NOT NULL,
	horizon			bigint NOT NULL,
	swept_seq		bigint NOT NULL,
	swept_links		bigint NOT NULL,
	removals		bigint NOT NULL,
	keep			interval NOT NULL,
	building		boolean NOT NULL,
	prefix			text COLLATE pg_catalog."C" NOT NULL,
	sweep_at		timestamptz,
	CONSTRAINT stream_feed_catalog_pkey PRIMARY KEY (id),
	CONSTRAINT stream_feed_catalog_keep CHECK (keep >= '0'::interval AND keep <= '1000 years'::interval)
) WITH (fillfactor = 50, vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX stream_feed_catalog_prefix ON stream_feed_catalog (prefix);
CREATE INDEX stream_feed_catalog_sweep ON stream_feed_catalog (sweep_at);
COMMENT ON TABLE stream_feed_catalog IS 'one row per feed';
COMMENT ON COLUMN stream_feed_catalog.start_seq IS 'the cursor before the first entry; lower ones are of earlier feeds';
COMMENT ON COLUMN stream_feed_catalog.history_end IS 'entries from before the feed are numbered up to this';
COMMENT ON COLUMN stream_feed_catalog.horizon IS 'highest feed_seq that was forgotten, or start_seq';
COMMENT ON COLUMN stream_feed_catalog.swept_seq IS 'how far the sweep has come';
COMMENT ON COLUMN stream_feed_catalog.swept_links IS 'links that the sweep has left up to swept_seq';
COMMENT ON COLUMN stream_feed_catalog.removals IS 'links that may have been freed since the sweep began';
COMMENT ON COLUMN stream_feed_catalog.sweep_at IS 'when the sweep can go on; NULL if it waits for a removal';

CREATE TABLE stream_feed_links (
	feed_id			bigint NOT NULL,
	feed_seq		bigint NOT NULL,
	stream_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	created_at		timestamptz NOT NULL,
	entry			tid NOT NULL,
	deleted			boolean NOT NULL,
	stream			text COLLATE pg_catalog."C" NOT NULL,
	part			text COLLATE pg_catalog."C",
	mark			bigint,
	part_mark		bigint,
	CONSTRAINT stream_feed_links_pkey PRIMARY KEY (feed_id, feed_seq) WITH (deduplicate_items = off)
) WITH (
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_cost_limit = 2000,
	vacuum_index_cleanup = on,
	vacuum_truncate = off,
	toast.vacuum_truncate = off
);
CREATE INDEX stream_feed_links_part ON stream_feed_links (part, feed_seq) WITH (deduplicate_items = off) WHERE part IS NOT NULL;
COMMENT ON TABLE stream_feed_links IS 'the order of each feed; follow one with stream_read_feed, since selecting by feed_seq can skip';
COMMENT ON COLUMN stream_feed_links.entry IS 'where the entry was inserted; only a hint';
COMMENT ON COLUMN stream_feed_links.deleted IS 'the link is that of its stream''s deletion';
COMMENT ON COLUMN stream_feed_links.part IS 'the name up to the first slash behind the feed''s prefix';
COMMENT ON COLUMN stream_feed_links.mark IS 'in some links: no other transaction had an open link up to this in the feed';
COMMENT ON COLUMN stream_feed_links.part_mark IS 'the same for the part';

CREATE TABLE stream_feed_checkpoints (
	feed_id			bigint NOT NULL,
	feed_seq		bigint NOT NULL,
	prefix			text COLLATE pg_catalog."C" NOT NULL,
	consumer		text COLLATE pg_catalog."C" NOT NULL,
	CONSTRAINT stream_feed_checkpoints_pkey PRIMARY KEY (feed_id, prefix, consumer)
) WITH (fillfactor = 50, vacuum_truncate = off, toast.vacuum_truncate = off);
COMMENT ON TABLE stream_feed_checkpoints IS 'the cursor of each feed consumer; 0 is the oldest entry kept';

CREATE SEQUENCE stream_feed_last_seq MINVALUE 0 MAXVALUE 9007199254740991;
COMMENT ON SEQUENCE stream_feed_last_seq IS 'no feed has drawn a higher number';
SELECT pg_catalog.setval('stream_feed_last_seq'::regclass, 0::bigint, true);

CREATE SEQUENCE stream_feed_restore MINVALUE 0;
COMMENT ON SEQUENCE stream_feed_restore IS 'when the last restore began, and how far its feeds have come';

--
-- Tables of groups.  Those that serve as queues are vacuumed by the number of dead
-- rows, whatever their size.
--

CREATE TABLE stream_group_catalog (
	id				bigint NOT NULL,
	created_at		timestamptz NOT NULL,
	since			timestamptz NOT NULL,
	prefix			text COLLATE pg_catalog."C" NOT NULL,
	name			text COLLATE pg_catalog."C",
	max_attempts	bigint,
	dead_letters	text COLLATE pg_catalog."C",
	dead_letters_role regrole,
	lineage			bigint,
	paused_at		timestamptz,
	resumes_at		timestamptz,
	CONSTRAINT stream_group_catalog_pkey PRIMARY KEY (id),
	CONSTRAINT stream_group_catalog_name UNIQUE (name)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
COMMENT ON TABLE stream_group_catalog IS 'one row per group';
COMMENT ON COLUMN stream_group_catalog.since IS 'older entries are not the group''s; -infinity with from_start';
COMMENT ON COLUMN stream_group_catalog.name IS 'NULL once dropped, until the remains are swept';
COMMENT ON COLUMN stream_group_catalog.dead_letters_role IS 'whose grants each dead letter needs; NULL if an owner of the database chose the stream';
COMMENT ON COLUMN stream_group_catalog.lineage IS 'the group''s first id, since a reset gives it a new one; 0 in the row that a reset leaves behind; NULL in rows of 0.2.0, until their letters are recorded';
COMMENT ON COLUMN stream_group_catalog.paused_at IS 'when the last pause began; NULL once resumed';
COMMENT ON COLUMN stream_group_catalog.resumes_at IS 'when the last pause ends or ended';

CREATE TABLE stream_group_enrolments (
	group_id		bigint NOT NULL,
	provisional		boolean NOT NULL,
	next_name		text COLLATE pg_catalog."C"
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX stream_group_enrolments_group ON stream_group_enrolments (group_id);
ALTER TABLE stream_group_enrolments REPLICA IDENTITY FULL;
COMMENT ON TABLE stream_group_enrolments IS 'the backfill: how far a new group has looked through the streams that were there before it';

-- Not unique, so that writers who queue a stream at the same time do not wait.
CREATE TABLE stream_group_markers (
	group_id		bigint NOT NULL,
	due_at			timestamptz NOT NULL,
	stream_id		bigint NOT NULL,
	after_seq		bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX stream_group_markers_due ON stream_group_markers (group_id, due_at);
CREATE INDEX stream_group_markers_stream ON stream_group_markers (stream_id, group_id, due_at);
ALTER TABLE stream_group_markers REPLICA IDENTITY FULL;
COMMENT ON TABLE stream_group_markers IS 'the ready queue: streams with which a group may have work, and from when';
COMMENT ON COLUMN stream_group_markers.group_id IS 'the group''s id or, for a stream with redrives, its lineage negated';

CREATE TABLE stream_group_positions (
	stream_id		bigint NOT NULL,
	group_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	suspect_seq		bigint NOT NULL,
	failing			boolean NOT NULL,
	claim			uuid,
	due_at			timestamptz,
	state			"char",
	CONSTRAINT stream_group_positions_pkey PRIMARY KEY (group_id, stream_id)
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = off);
COMMENT ON TABLE stream_group_positions IS 'last seq that each group has finished in each stream, and the claim that holds it';
COMMENT ON COLUMN stream_group_positions.suspect_seq IS 'entries up to it were in a claim that expired';
COMMENT ON COLUMN stream_group_positions.due_at IS 'that of its item in the ready queue; infinity if parked, NULL if idle';
COMMENT ON COLUMN stream_group_positions.state IS 'idle, ready, claimed, delayed, letter owed or parked, by the initial; NULL in rows of 0.2.0';

CREATE TABLE stream_group_failures (
	stream_id		bigint NOT NULL,
	group_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	attempts		bigint NOT NULL,
	due_at			timestamptz NOT NULL,
	given_up		boolean NOT NULL,
	buried			boolean NOT NULL,
	error			text,
	CONSTRAINT stream_group_failures_pkey PRIMARY KEY (stream_id, group_id, seq)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
COMMENT ON TABLE stream_group_failures IS 'entries that have failed, until their group is past them';
COMMENT ON COLUMN stream_group_failures.buried IS 'its dead letter is written';

CREATE TABLE stream_group_claims (
	claim			uuid NOT NULL,
	group_id		bigint NOT NULL,
	runs			bigint[],
	streams			text[],
	deadline		timestamptz,
	claimed_at		timestamptz,
	redrive			bigint,
	worker			text,
	CONSTRAINT stream_group_claims_pkey PRIMARY KEY (claim)
) WITH (vacuum_index_cleanup = on, vacuum_truncate = off, toast.vacuum_truncate = off);
ALTER TABLE stream_group_claims ALTER runs SET STORAGE EXTERNAL, ALTER streams SET STORAGE EXTERNAL;
DO $$
BEGIN
	EXECUTE pg_catalog.format('ALTER TABLE stream_group_claims SET (toast_tuple_target = %s)'::text,
		pg_catalog.current_setting('block_size'::text)::integer - 32);
END
$$;
CREATE INDEX stream_group_claims_due ON stream_group_claims (group_id, deadline);
COMMENT ON TABLE stream_group_claims IS 'what each claim has handed out';
COMMENT ON COLUMN stream_group_claims.runs IS 'stream_id, first and last seq of each run of consecutive entries';
COMMENT ON COLUMN stream_group_claims.streams IS 'the name of each run''s stream';
COMMENT ON COLUMN stream_group_claims.deadline IS 'when it expires, unless it has a row in stream_group_leases';
COMMENT ON COLUMN stream_group_claims.redrive IS 'the id of the redrive that it has handed out, if it has';

CREATE TABLE stream_group_leases (
	group_id		bigint NOT NULL,
	deadline		timestamptz NOT NULL,
	claim			uuid NOT NULL
) WITH (vacuum_index_cleanup = on, vacuum_truncate = off);
CREATE INDEX stream_group_leases_due ON stream_group_leases (group_id, deadline);
CREATE INDEX stream_group_leases_claim ON stream_group_leases (claim);
ALTER TABLE stream_group_leases REPLICA IDENTITY FULL;
COMMENT ON TABLE stream_group_leases IS 'the deadlines of claims that were extended; the latest of a claim''s rows counts';

-- A row with letter_stream_id 0 belongs to the redrive whose id is in letter_seq.
-- One with letter_seq 0 is the mark of a stream; see letter_records.c.
CREATE TABLE stream_group_letters (
	letter_stream_id bigint NOT NULL,
	letter_seq		bigint NOT NULL,
	depth			bigint NOT NULL,
	stream_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	created_at		timestamptz NOT NULL,
	stream			text COLLATE pg_catalog."C" NOT NULL,
	lineage			bigint,
	CONSTRAINT stream_group_letters_pkey PRIMARY KEY (letter_stream_id, letter_seq, depth)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX stream_group_letters_source ON stream_group_letters (stream, seq);
CREATE INDEX stream_group_letters_unredriven ON stream_group_letters (lineage, letter_stream_id, letter_seq)
	WHERE lineage IS NOT NULL;
COMMENT ON TABLE stream_group_letters IS 'which entries each dead letter and each redrive is a copy of';
COMMENT ON COLUMN stream_group_letters.depth IS '0 for the entry that failed, 1 for the one that this was a letter of, and so on; -1 for a redrive''s letter';
COMMENT ON COLUMN stream_group_letters.lineage IS 'of the group that can redrive the letter; NULL once it has';

CREATE TABLE stream_group_redrives (
	id				bigint NOT NULL,
	lineage			bigint NOT NULL,
	stream_id		bigint NOT NULL,
	seq				bigint NOT NULL,
	created_at		timestamptz NOT NULL,
	redriven_at		timestamptz NOT NULL,
	group_id		bigint NOT NULL,
	attempts		bigint NOT NULL,
	due_at			timestamptz NOT NULL,
	suspect			boolean NOT NULL,
	given_up		boolean NOT NULL,
	stream			text COLLATE pg_catalog."C" NOT NULL,
	error			text,
	data			text,
	bytes			bytea,
	end_status		text,
	CONSTRAINT stream_group_redrives_pkey PRIMARY KEY (id)
) WITH (vacuum_index_cleanup = on, vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX stream_group_redrives_stream ON stream_group_redrives (lineage, stream_id, seq);
COMMENT ON TABLE stream_group_redrives IS 'entries of dead letters that are to come again, until they are acknowledged or given up';
COMMENT ON COLUMN stream_group_redrives.group_id IS 'the id under which the attempts were made; they are void after a reset';
COMMENT ON COLUMN stream_group_redrives.due_at IS 'of the next attempt; -infinity if ready, infinity if parked';

CREATE TABLE stream_group_misses (
	group_id		bigint NOT NULL,
	missed			bigint NOT NULL
) WITH (vacuum_truncate = off);
CREATE INDEX stream_group_misses_group ON stream_group_misses (group_id);
ALTER TABLE stream_group_misses REPLICA IDENTITY FULL;
COMMENT ON TABLE stream_group_misses IS 'seqs that were gone before a group got to them; its rows add up';
COMMENT ON COLUMN stream_group_misses.group_id IS 'the group''s lineage';

--
-- What pg_dump keeps
--

SELECT pg_catalog.pg_extension_config_dump('stream_catalog'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_entries'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_checkpoints'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_rechecks'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_last_id'::regclass, ''::text);

-- A dropped role would be dumped as a number, and could name another role later.
SELECT pg_catalog.pg_extension_config_dump('stream_grants'::regclass,
	'WHERE role::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles UNION ALL SELECT 0)'::text);

SELECT pg_catalog.pg_extension_config_dump('stream_prefixes'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_catalog'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_enrolments'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_markers'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_positions'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_failures'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_claims'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_leases'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_misses'::regclass, ''::text);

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

CREATE FUNCTION stream_append_many(streams text[], data text[] DEFAULT NULL, bytes bytea[] DEFAULT NULL,
	keys text[] DEFAULT NULL, expected_seqs bigint[] DEFAULT NULL, stream_ids bigint[] DEFAULT NULL,
	raise_errors boolean DEFAULT true, nowait boolean DEFAULT false)
RETURNS TABLE (stream text, seq bigint, stream_id bigint, error text)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_append_many(text[], text[], bytea[], text[], bigint[], bigint[], boolean, boolean) IS 'stream_append for each element of parallel arrays; returns a row for each';

CREATE FUNCTION stream_close(stream text, status text DEFAULT 'done',
	if_open boolean DEFAULT false, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_close(text, text, boolean, bigint) IS 'append the end entry; returns its seq';

CREATE FUNCTION stream_touch(stream text, stream_id bigint DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_touch(text, bigint) IS 'restart the ttl and idle_timeout clocks';

CREATE FUNCTION stream_append_autonomous(stream text, data text,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_autonomous_text' LANGUAGE C;
COMMENT ON FUNCTION stream_append_autonomous(text, text, bigint, text, bigint) IS 'append text and commit it, outside the transaction; returns its seq';

CREATE FUNCTION stream_append_autonomous(stream text, data json,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_autonomous_text' LANGUAGE C;
COMMENT ON FUNCTION stream_append_autonomous(text, json, bigint, text, bigint) IS 'append json as text and commit it, outside the transaction; returns its seq';

CREATE FUNCTION stream_append_autonomous(stream text, data jsonb,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_autonomous_jsonb' LANGUAGE C;
COMMENT ON FUNCTION stream_append_autonomous(text, jsonb, bigint, text, bigint) IS 'append jsonb as text and commit it, outside the transaction; returns its seq';

CREATE FUNCTION stream_append_autonomous(stream text, data bytea,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME', 'stream_append_autonomous_bytea' LANGUAGE C;
COMMENT ON FUNCTION stream_append_autonomous(text, bytea, bigint, text, bigint) IS 'append bytes and commit them, outside the transaction; returns their seq';

CREATE FUNCTION stream_close_autonomous(stream text, status text DEFAULT 'done',
	if_open boolean DEFAULT false, stream_id bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_close_autonomous(text, text, boolean, bigint) IS 'append the end entry and commit it, outside the transaction; returns its seq';

CREATE FUNCTION stream_capture()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_capture() IS 'AFTER ROW trigger: append each change to the stream named by its argument';

--
-- Appending later
--

-- The primary key is the order in which a stream's entries are appended.
CREATE TABLE stream_scheduled_entries (
	stream_id		bigint NOT NULL,
	due_at			timestamptz NOT NULL,
	scheduled_at	timestamptz NOT NULL,
	key				text COLLATE pg_catalog."C",
	data			text,
	bytes			bytea,
	CONSTRAINT stream_scheduled_entries_pkey PRIMARY KEY (stream_id, due_at, scheduled_at),
	CONSTRAINT stream_scheduled_entries_payload CHECK ((data IS NULL) <> (bytes IS NULL))
) WITH (
	autovacuum_vacuum_scale_factor = 0.05,
	vacuum_index_cleanup = on,
	vacuum_truncate = off,
	toast.vacuum_truncate = off
);
CREATE INDEX stream_scheduled_entries_due ON stream_scheduled_entries (due_at, stream_id, scheduled_at);
CREATE UNIQUE INDEX stream_scheduled_entries_key ON stream_scheduled_entries (stream_id, key) WHERE key IS NOT NULL;
COMMENT ON TABLE stream_scheduled_entries IS 'entries that are still to be appended';
SELECT pg_catalog.pg_extension_config_dump('stream_scheduled_entries'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_catalog'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_links'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_checkpoints'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_last_seq'::regclass, ''::text);

CREATE FUNCTION stream_schedule(stream text, data text, due_at timestamptz, key text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'stream_schedule_text' LANGUAGE C;
COMMENT ON FUNCTION stream_schedule(text, text, timestamptz, text) IS 'append text at due_at; replaces the pending entry with the same key';

CREATE FUNCTION stream_schedule(stream text, data json, due_at timestamptz, key text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'stream_schedule_text' LANGUAGE C;
COMMENT ON FUNCTION stream_schedule(text, json, timestamptz, text) IS 'append json as text at due_at; replaces the pending entry with the same key';

CREATE FUNCTION stream_schedule(stream text, data jsonb, due_at timestamptz, key text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'stream_schedule_jsonb' LANGUAGE C;
COMMENT ON FUNCTION stream_schedule(text, jsonb, timestamptz, text) IS 'append jsonb as text at due_at; replaces the pending entry with the same key';

CREATE FUNCTION stream_schedule(stream text, data bytea, due_at timestamptz, key text DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME', 'stream_schedule_bytea' LANGUAGE C;
COMMENT ON FUNCTION stream_schedule(text, bytea, timestamptz, text) IS 'append bytes at due_at; replaces the pending entry with the same key';

CREATE FUNCTION stream_unschedule(stream text, key text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_unschedule(text, text) IS 'drop a scheduled entry; true if it was pending, and so will not be appended';

CREATE FUNCTION stream_get_scheduled(stream text DEFAULT NULL)
RETURNS TABLE (stream text, key text, due_at timestamptz, scheduled_at timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
COMMENT ON FUNCTION stream_get_scheduled(text) IS 'rows of stream_scheduled, or those of one stream';

CREATE VIEW stream_scheduled AS SELECT * FROM stream_get_scheduled();
COMMENT ON VIEW stream_scheduled IS 'entries that are still to be appended to the streams that the caller may read';

CREATE FUNCTION stream_get_scheduled_overdue()
RETURNS TABLE (overdue_entries bigint, oldest_overdue_age interval)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 1;
COMMENT ON FUNCTION stream_get_scheduled_overdue() IS 'the row of stream_scheduled_overdue';

CREATE VIEW stream_scheduled_overdue AS SELECT * FROM stream_get_scheduled_overdue();
COMMENT ON VIEW stream_scheduled_overdue IS 'scheduled entries that are due and not appended yet';

--
-- Gateways
--

CREATE TABLE stream_properties (
	stream_id		bigint NOT NULL,
	content_type	text NOT NULL,
	deadline		timestamptz,
	renewed_at		timestamptz,
	CONSTRAINT stream_properties_pkey PRIMARY KEY (stream_id)
) WITH (fillfactor = 90, vacuum_truncate = off, toast.vacuum_truncate = off);
COMMENT ON TABLE stream_properties IS 'one row per stream that stream_write has created';
COMMENT ON COLUMN stream_properties.renewed_at IS 'the last stream_renew; NULL unless the ttl slides';

-- One call can update every row of a page, and the next comes before those are pruned.
CREATE TABLE stream_producers (
	stream_id		bigint NOT NULL,
	epoch			bigint NOT NULL,
	seq				bigint NOT NULL,
	entry_seq		bigint NOT NULL,
	closed			boolean NOT NULL,
	producer		text COLLATE pg_catalog."C" NOT NULL,
	order_key		bytea,
	CONSTRAINT stream_producers_pkey PRIMARY KEY (stream_id, producer)
) WITH (fillfactor = 30, vacuum_truncate = off, toast.vacuum_truncate = off);
COMMENT ON TABLE stream_producers IS 'the last write that each stream has accepted from each producer';
COMMENT ON COLUMN stream_producers.order_key IS 'the stream''s last order key, in a row whose producer is empty';

SELECT pg_catalog.pg_extension_config_dump('stream_properties'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_producers'::regclass, ''::text);

CREATE FUNCTION stream_write(streams text[], payloads bytea[] DEFAULT NULL, counts bigint[] DEFAULT NULL,
	stream_ids bigint[] DEFAULT NULL, as_text boolean[] DEFAULT NULL, closes boolean[] DEFAULT NULL,
	producers text[] DEFAULT NULL, epochs bigint[] DEFAULT NULL, producer_seqs bigint[] DEFAULT NULL,
	order_keys bytea[] DEFAULT NULL, content_types text[] DEFAULT NULL, ttls interval[] DEFAULT NULL,
	deadlines timestamptz[] DEFAULT NULL)
RETURNS TABLE (stream_id bigint, seq bigint, repeated boolean, closed boolean, epoch bigint, producer_seq bigint, error text)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_write(text[], bytea[], bigint[], bigint[], boolean[], boolean[], text[], bigint[], bigint[], bytea[], text[], interval[], timestamptz[]) IS 'create, append and close for many callers, each on its own and without waiting';

CREATE FUNCTION stream_describe(streams text[], stream_ids bigint[] DEFAULT NULL, privileges text[] DEFAULT NULL)
RETURNS TABLE (stream_id bigint, content_type text, trimmed_seq bigint, head bigint, closed boolean, ttl interval,
	sliding boolean, deadline timestamptz, expires_at timestamptz, expired boolean, error text)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_describe(text[], bigint[], text[]) IS 'content type, head and expiry of each stream';

CREATE FUNCTION stream_renew(streams text[], stream_ids bigint[] DEFAULT NULL)
RETURNS TABLE (error text) AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_renew(text[], bigint[]) IS 'restart each ttl that stream_write has set, for a reader';

CREATE FUNCTION stream_expire(streams text[], stream_ids bigint[] DEFAULT NULL, privileges text[] DEFAULT NULL)
RETURNS TABLE (error text) AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_expire(text[], bigint[], text[]) IS 'delete each stream that has expired, ahead of retention';

CREATE FUNCTION stream_delete_many(streams text[], stream_ids bigint[] DEFAULT NULL)
RETURNS TABLE (error text) AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_delete_many(text[], bigint[]) IS 'stream_delete for each stream, without waiting';

--
-- Notifications
--

CREATE FUNCTION stream_channel(stream text)
RETURNS text AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION stream_channel(text) IS 'the channel that announces a stream';

CREATE FUNCTION stream_notify(channel text, payload text)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_notify(text, text) IS 'pg_notify without the cluster-wide commit lock';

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

CREATE FUNCTION stream_read_bounded(streams text[], after bigint[] DEFAULT NULL,
	max_entries bigint DEFAULT 1000, max_bytes bigint DEFAULT 16777216,
	raise_errors boolean DEFAULT true, stream_ids bigint[] DEFAULT NULL)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, error text, element bigint, owed boolean)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_read_bounded(text[], bigint[], bigint, bigint, boolean, bigint[]) IS 'stream_read_many in a reply of bounded size, which says whose entries it left out';

CREATE FUNCTION stream_read_last(stream text, max_entries bigint DEFAULT 20)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 20;
COMMENT ON FUNCTION stream_read_last(text, bigint) IS 'the last entries up to the head, oldest first';

CREATE PROCEDURE stream_wait(streams text[], after bigint[] DEFAULT NULL, timeout interval DEFAULT '30 s',
	stream_ids bigint[] DEFAULT NULL, consumer text DEFAULT NULL, INOUT ready text[] DEFAULT NULL)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON PROCEDURE stream_wait(text[], bigint[], interval, bigint[], text, text[]) IS 'wait, without a snapshot, until a read would return something';

CREATE FUNCTION stream_head(stream text)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_head(text) IS 'the cursor for "from now on": nothing at or below it is open';

CREATE FUNCTION stream_cursor_at(stream text, moment timestamptz)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_cursor_at(text, timestamptz) IS 'the cursor just before the first entry created at or after a moment';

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

--
-- Consumers
--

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

--
-- Feeds
--

CREATE FUNCTION stream_create_feed(prefix text, keep interval DEFAULT '1 day')
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_create_feed(text, interval) IS 'give the entries under a prefix one order; false if a feed covers it';

CREATE FUNCTION stream_drop_feed(prefix text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_drop_feed(text) IS 'remove a feed and its consumers, and keep the entries; true if it existed';

CREATE FUNCTION stream_read_feed(prefix text, after bigint DEFAULT NULL,
	max_entries bigint DEFAULT 1000, skip_removed boolean DEFAULT false)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, feed_seq bigint, kind text)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_read_feed(text, bigint, bigint, boolean) IS 'entries under a prefix after a cursor, in the feed''s order, never skipping';

CREATE FUNCTION stream_read_feeds(prefixes text[], after bigint[] DEFAULT NULL,
	max_entries bigint DEFAULT 1000, skip_removed boolean DEFAULT false)
RETURNS TABLE (prefix text, stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, feed_seq bigint, kind text)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_read_feeds(text[], bigint[], bigint, boolean) IS 'stream_read_feed for several prefixes, in a reply of bounded size';

CREATE PROCEDURE stream_wait_feed(prefixes text[], after bigint[] DEFAULT NULL, timeout interval DEFAULT '30 s',
	consumer text DEFAULT NULL, INOUT ready text[] DEFAULT NULL)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON PROCEDURE stream_wait_feed(text[], bigint[], interval, text, text[]) IS 'wait, without a snapshot, until a read of a prefix would return something';

CREATE FUNCTION stream_feed_head(prefix text, after bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_feed_head(text, bigint) IS 'the cursor for "from now on"; with after, the furthest that passes no row under the prefix';

CREATE FUNCTION stream_claim_feed(consumer text, prefix text, max_entries bigint DEFAULT 1000)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, feed_seq bigint, kind text)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_claim_feed(text, text, bigint) IS 'lock a feed consumer''s checkpoint and read after it; stream_seek_feed moves it';

CREATE FUNCTION stream_seek_feed(consumer text, prefix text, after bigint)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_seek_feed(text, text, bigint) IS 'set a feed consumer''s checkpoint; NULL is the oldest entry kept';

CREATE FUNCTION stream_drop_feed_consumer(consumer text, prefix text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_drop_feed_consumer(text, text) IS 'remove a feed consumer; true if it existed';

CREATE FUNCTION stream_get_feeds()
RETURNS TABLE (prefix text, keep interval, head bigint, building boolean)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 10;
COMMENT ON FUNCTION stream_get_feeds() IS 'rows of stream_feeds';

CREATE VIEW stream_feeds AS SELECT * FROM stream_get_feeds();
COMMENT ON VIEW stream_feeds IS 'the feeds whose prefix the caller may read or consume';

CREATE FUNCTION stream_get_feed_consumers()
RETURNS TABLE (consumer text, prefix text, checkpoint bigint, lag_time interval)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 100;
COMMENT ON FUNCTION stream_get_feed_consumers() IS 'rows of stream_feed_consumers';

CREATE VIEW stream_feed_consumers AS SELECT * FROM stream_get_feed_consumers();
COMMENT ON VIEW stream_feed_consumers IS 'feed consumers whose prefix the caller may read or consume';

--
-- Groups
--

CREATE FUNCTION stream_create_group(group_name text, prefix text, from_start boolean DEFAULT true,
	max_attempts bigint DEFAULT NULL, dead_letters text DEFAULT NULL)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_create_group(text, text, boolean, bigint, text) IS 'create a group over the streams with a prefix; false if it exists';

CREATE FUNCTION stream_configure_group(group_name text, max_attempts bigint DEFAULT NULL, dead_letters text DEFAULT NULL)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_configure_group(text, bigint, text) IS 'change a group''s settings; NULL keeps one; true if it exists';

CREATE FUNCTION stream_drop_group(group_name text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_drop_group(text) IS 'remove a group with its positions and claims; true if it existed';

CREATE FUNCTION stream_seek_group(group_name text, stream text, after bigint)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_seek_group(text, text, bigint) IS 'move a group within one stream, and clear its attempts; returns the position';

CREATE PROCEDURE stream_wait_group(group_name text, timeout interval DEFAULT '30 s', INOUT ready boolean DEFAULT NULL)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON PROCEDURE stream_wait_group(text, interval, boolean) IS 'wait, without a snapshot, until a group has something to claim';

CREATE FUNCTION stream_claim(group_name text, max_entries bigint DEFAULT 100, lease interval DEFAULT '30 s',
	max_streams bigint DEFAULT NULL)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, claim uuid, attempt bigint, suspect boolean)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION stream_claim(text, bigint, interval, bigint) IS 'take the next entries of the streams that have waited longest';

CREATE FUNCTION stream_ack(claim uuid, stream text DEFAULT NULL, through_seq bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_ack(uuid, text, bigint) IS 'acknowledge a claim, or one stream''s part of it; returns how many entries';

CREATE FUNCTION stream_fail(claim uuid, stream text, seq bigint, error text DEFAULT NULL,
	retry_in interval DEFAULT NULL, give_up boolean DEFAULT false)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_fail(uuid, text, bigint, text, interval, boolean) IS 'count a failure of one entry; true if it was its last attempt';

CREATE FUNCTION stream_release(claim uuid, retry_in interval DEFAULT '0')
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_release(uuid, interval) IS 'hand back what is left of a claim, uncounted; returns how many entries';

CREATE FUNCTION stream_extend(claim uuid, lease interval)
RETURNS timestamptz AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_extend(uuid, interval) IS 'give a claim a new lease from now; returns its deadline';

--
-- Running a group, and erasing
--

SELECT pg_catalog.pg_extension_config_dump('stream_group_letters'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_redrives'::regclass, ''::text);

CREATE FUNCTION stream_pause_group(group_name text, pause_for interval DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_pause_group(text, interval) IS 'hand out nothing for that long, or until the group is resumed';

CREATE FUNCTION stream_resume_group(group_name text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_resume_group(text) IS 'end a pause; true if there was one';

CREATE FUNCTION stream_retry_group(group_name text, stream text DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_retry_group(text, text) IS 'make parked and retrying streams ready, and clear their attempts; returns how many';

CREATE FUNCTION stream_redrive(group_name text, seqs bigint[] DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_redrive(text, bigint[]) IS 'hand the entries of dead letters to the group again; returns how many';

CREATE FUNCTION stream_reset_group(group_name text, moment timestamptz)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_reset_group(text, timestamptz) IS 'move a group to a moment in every stream';

CREATE FUNCTION stream_group_status(group_name text, state text DEFAULT NULL, max_streams bigint DEFAULT 1000)
RETURNS TABLE (stream text, state text, next_seq bigint, attempts bigint, due_at timestamptz,
	claim uuid, worker text, claimed_at timestamptz, deadline timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 100;
COMMENT ON FUNCTION stream_group_status(text, text, bigint) IS 'a group''s streams with unfinished work, the longest waiting first, and who holds them';

CREATE FUNCTION stream_get_paused_groups()
RETURNS TABLE (group_name text, paused_at timestamptz, resumes_at timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 10;
COMMENT ON FUNCTION stream_get_paused_groups() IS 'rows of stream_paused_groups';

CREATE VIEW stream_paused_groups AS SELECT * FROM stream_get_paused_groups();
COMMENT ON VIEW stream_paused_groups IS 'groups that are paused now';

CREATE FUNCTION stream_erase(stream text, seq bigint DEFAULT NULL)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_erase(text, bigint) IS 'empty an entry or a stream, and every copy of it; returns how many entries changed';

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

CREATE FUNCTION stream_trim_finished(stream text)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_trim_finished(text) IS 'remove the entries that every consumer, feed consumer and group has finished; returns how many';

CREATE FUNCTION stream_delete(stream text)
RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_delete(text) IS 'remove a stream and its checkpoints; true if it existed';

CREATE FUNCTION stream_set_defaults(prefix text, ttl interval DEFAULT NULL,
	max_entries bigint DEFAULT NULL, max_age interval DEFAULT NULL, idle_timeout interval DEFAULT NULL)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_set_defaults(text, interval, bigint, interval, interval) IS 'replace the settings that new streams with a prefix get';

CREATE FUNCTION stream_get_defaults()
RETURNS TABLE (prefix text, ttl interval, max_entries bigint, max_age interval, idle_timeout interval)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 100;
COMMENT ON FUNCTION stream_get_defaults() IS 'rows of stream_defaults';

CREATE VIEW stream_defaults AS SELECT * FROM stream_get_defaults();
COMMENT ON VIEW stream_defaults IS 'settings of the prefixes on which the caller has a grant';

--
-- Access
--

CREATE FUNCTION stream_grant(role text, privilege text, prefix text DEFAULT '')
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_grant(text, text, text) IS 'allow read, append, consume or manage on names with a prefix, or listen on the shared channel';

CREATE FUNCTION stream_revoke(role text, privilege text, prefix text DEFAULT '')
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_revoke(text, text, text) IS 'undo the stream_grant with the same arguments';

--
-- Monitoring
--

CREATE FUNCTION stream_blockers(stream text)
RETURNS TABLE (pid integer, xid xid, seq bigint, xact_start timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION stream_blockers(text) IS 'open transactions that hold back readers of a stream';

CREATE FUNCTION stream_lag(consumer text DEFAULT NULL, stream text DEFAULT NULL)
RETURNS TABLE (consumer text, kind text, stream text, checkpoint bigint, lag bigint, lag_time interval,
	state text, attempts bigint, last_error text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 100;
COMMENT ON FUNCTION stream_lag(text, text) IS 'how far each consumer and group is behind in each stream, and why';

CREATE FUNCTION stream_stats(prefix text DEFAULT '', after text DEFAULT NULL, max_streams bigint DEFAULT 1000)
RETURNS TABLE (stream text, stream_id bigint, first_seq bigint, last_seq bigint,
	end_status text, last_entry_at timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
COMMENT ON FUNCTION stream_stats(text, text, bigint) IS 'a page of the streams with a prefix, by name, without their content';

CREATE FUNCTION stream_usage(prefix text DEFAULT '', after text DEFAULT NULL, max_streams bigint DEFAULT 1000)
RETURNS TABLE (stream text, entries bigint, bytes bigint, expires_at timestamptz, held_by text[])
AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
COMMENT ON FUNCTION stream_usage(text, text, bigint) IS 'a page of the streams with a prefix, with what they store and who keeps them from expiring';

CREATE FUNCTION stream_get_status()
RETURNS TABLE (database name, worker_pid integer, pending bigint,
	oldest_pending_age interval, ticks bigint, notifications_sent bigint,
	overflows bigint, last_error text, last_error_at timestamptz)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION stream_get_status() IS 'rows of stream_status';

CREATE VIEW stream_status AS SELECT * FROM stream_get_status();
COMMENT ON VIEW stream_status IS 'notification queue and worker of each database';

CREATE FUNCTION stream_get_retention()
RETURNS TABLE (overdue_streams bigint, oldest_overdue_age interval)
AS 'MODULE_PATHNAME' LANGUAGE C ROWS 1;
COMMENT ON FUNCTION stream_get_retention() IS 'the row of stream_retention';

CREATE VIEW stream_retention AS SELECT * FROM stream_get_retention();
COMMENT ON VIEW stream_retention IS 'streams that wait for retention';

CREATE FUNCTION stream_get_consumers()
RETURNS TABLE (consumer text, stream text, checkpoint bigint, lag bigint)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 100;
COMMENT ON FUNCTION stream_get_consumers() IS 'rows of stream_consumers';

CREATE VIEW stream_consumers AS SELECT * FROM stream_get_consumers();
COMMENT ON VIEW stream_consumers IS 'checkpoints on the streams that the caller may read or consume';

CREATE FUNCTION stream_get_groups()
RETURNS TABLE (group_name text, prefix text, max_attempts bigint, dead_letters text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 10;
COMMENT ON FUNCTION stream_get_groups() IS 'the settings in stream_groups';

CREATE FUNCTION stream_get_group_state(group_name text)
RETURNS TABLE (ready_streams bigint, claimed_streams bigint, retrying_streams bigint, parked_streams bigint,
	lag bigint, lag_time interval, ready_time interval, missed bigint)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE ROWS 1;
COMMENT ON FUNCTION stream_get_group_state(text) IS 'the figures in stream_groups';

-- The figures cost a walk over the group's unfinished work.  The aggregates tell
-- the planner that there is one row of them, so it drops the join from a query
-- that uses only the settings.  A condition on the name spares the other groups.
CREATE VIEW stream_groups AS
SELECT * FROM stream_get_groups() g
LEFT JOIN LATERAL (
	SELECT pg_catalog.max(ready_streams) AS ready_streams, pg_catalog.max(claimed_streams) AS claimed_streams,
		pg_catalog.max(retrying_streams) AS retrying_streams, pg_catalog.max(parked_streams) AS parked_streams,
		pg_catalog.max(lag) AS lag, pg_catalog.max(lag_time) AS lag_time,
		pg_catalog.max(ready_time) AS ready_time, pg_catalog.max(missed) AS missed
	FROM stream_get_group_state(g.group_name)) s ON true;
COMMENT ON VIEW stream_groups IS 'settings and unfinished work of each group';

--
-- Guards, which see every change that SQL makes to the tables.  They name no
-- column, which would keep it from being altered back, and also fire in replication.
--

CREATE FUNCTION stream_guard()
RETURNS trigger AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_guard() IS 'keeps streams whole when SQL changes the extension''s tables';

DO $$
DECLARE
	guarded regclass;
BEGIN
	FOREACH guarded IN ARRAY '{stream_catalog, stream_entries, stream_checkpoints, stream_rechecks, stream_grants,
		stream_scheduled_entries,
		stream_feed_catalog, stream_feed_links, stream_feed_checkpoints,
		stream_properties, stream_producers,
		stream_group_catalog, stream_group_enrolments, stream_group_markers, stream_group_positions,
		stream_group_letters, stream_group_redrives,
		stream_group_failures, stream_group_claims, stream_group_leases, stream_group_misses}'::regclass[]
	LOOP
		EXECUTE pg_catalog.format('
			CREATE TRIGGER stream_guard_before BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s
				FOR EACH STATEMENT EXECUTE FUNCTION stream_guard();
			CREATE TRIGGER stream_guard_row AFTER INSERT OR UPDATE OR DELETE ON %1$s
				FOR EACH ROW EXECUTE FUNCTION stream_guard();
			CREATE TRIGGER stream_guard_after AFTER INSERT OR DELETE OR TRUNCATE ON %1$s
				FOR EACH STATEMENT EXECUTE FUNCTION stream_guard();
			ALTER TABLE %1$s ENABLE ALWAYS TRIGGER stream_guard_before,
				ENABLE ALWAYS TRIGGER stream_guard_row, ENABLE ALWAYS TRIGGER stream_guard_after'::text, guarded);
	END LOOP;
END
$$;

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
		EXECUTE 'GRANT EXECUTE ON ROUTINE '::text || member.signature::text || ' TO PUBLIC'::text;
	END LOOP;
END
$$;

GRANT SELECT ON stream_paused_groups TO PUBLIC;
GRANT SELECT ON stream_status, stream_retention, stream_consumers, stream_groups, stream_defaults TO PUBLIC;
GRANT SELECT ON stream_scheduled, stream_scheduled_overdue TO PUBLIC;
GRANT SELECT ON stream_feeds, stream_feed_consumers TO PUBLIC;

-- For pg_dump.
GRANT SELECT ON stream_feed_catalog, stream_feed_links, stream_feed_checkpoints, stream_feed_last_seq, stream_feed_restore
	TO pg_database_owner;
GRANT SELECT ON stream_catalog, stream_entries, stream_checkpoints, stream_rechecks,
	stream_properties, stream_producers,
	stream_grants, stream_prefixes, stream_last_id, stream_activations,
	stream_scheduled_entries,
	stream_group_catalog, stream_group_enrolments, stream_group_markers, stream_group_positions,
	stream_group_letters, stream_group_redrives,
	stream_group_failures, stream_group_claims, stream_group_leases, stream_group_misses TO pg_database_owner;
