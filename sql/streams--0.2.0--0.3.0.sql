\echo Use "ALTER EXTENSION streams UPDATE" to load this file. \quit

-- The result must be what streams--0.3.0.sql creates, and that file's rule on
-- names holds here too.  Dumps of earlier versions must restore into it, so a
-- column that is added comes last and may be NULL.

-- This changes nothing, but it invalidates the table, which makes every session
-- look at the extension's version again.  Its lock keeps only vacuum out.
ALTER TABLE stream_catalog SET (toast.vacuum_truncate = off);

-- Every write locks stream_entries first, so that lock keeps writers out while
-- reads go on.  A transaction that has looked at one of the other relations may
-- go on to write, so we never wait for one of these locks while we hold another.
DO $$
DECLARE
	altered text;
BEGIN
	LOOP
		BEGIN
			altered := NULL;
			LOCK TABLE stream_entries IN EXCLUSIVE MODE;
			FOREACH altered IN ARRAY '{stream_groups, stream_group_catalog, stream_group_positions, stream_group_claims}'::text[] LOOP
				EXECUTE pg_catalog.format('LOCK TABLE %I NOWAIT'::text, altered);
			END LOOP;
			EXIT;
		EXCEPTION WHEN lock_not_available THEN
			IF altered IS NULL THEN
				RAISE;
			END IF;
		END;

		-- Wait for the one that was in use, and let go of it by rolling back.
		BEGIN
			EXECUTE pg_catalog.format('LOCK TABLE %I'::text, altered);
			RAISE raise_exception;
		EXCEPTION WHEN raise_exception THEN
		END;
	END LOOP;
END
$$;

-- The library expects this index from now on, so it comes before anything that calls a function.
CREATE INDEX stream_catalog_deleted ON stream_catalog ((metadata::text) COLLATE pg_catalog."C")
	WHERE name IS NULL AND metadata IS NOT NULL;

--
-- Reading and trimming
--

CREATE FUNCTION stream_read_bounded(streams text[], after bigint[] DEFAULT NULL,
	max_entries bigint DEFAULT 1000, max_bytes bigint DEFAULT 16777216,
	raise_errors boolean DEFAULT true, stream_ids bigint[] DEFAULT NULL)
RETURNS TABLE (stream text, seq bigint, data text, bytes bytea, end_status text,
	created_at timestamptz, stream_id bigint, error text, element bigint, owed boolean)
AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_read_bounded(text[], bigint[], bigint, bigint, boolean, bigint[]) IS 'stream_read_many in a reply of bounded size, which says whose entries it left out';

CREATE FUNCTION stream_trim_finished(stream text)
RETURNS bigint AS 'MODULE_PATHNAME' LANGUAGE C;
COMMENT ON FUNCTION stream_trim_finished(text) IS 'remove the entries that every consumer, feed consumer and group has finished; returns how many';

--
-- Appending later, and disk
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

CREATE FUNCTION stream_usage(prefix text DEFAULT '', after text DEFAULT NULL, max_streams bigint DEFAULT 1000)
RETURNS TABLE (stream text, entries bigint, bytes bigint, expires_at timestamptz, held_by text[])
AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
COMMENT ON FUNCTION stream_usage(text, text, bigint) IS 'a page of the streams with a prefix, with what they store and who keeps them from expiring';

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

SELECT pg_catalog.pg_extension_config_dump('stream_feed_catalog'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_links'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_checkpoints'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_feed_last_seq'::regclass, ''::text);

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
-- Groups.  The library of 0.2.0 refuses to write once these tables have changed.
--

ALTER TABLE stream_group_catalog ADD COLUMN dead_letters_role regrole,
	ADD COLUMN lineage bigint, ADD COLUMN paused_at timestamptz, ADD COLUMN resumes_at timestamptz;
COMMENT ON COLUMN stream_group_catalog.dead_letters_role IS 'whose grants each dead letter needs; NULL if an owner of the database chose the stream';
COMMENT ON COLUMN stream_group_catalog.lineage IS 'the group''s first id, since a reset gives it a new one; 0 in the row that a reset leaves behind; NULL in rows of 0.2.0, until their letters are recorded';
COMMENT ON COLUMN stream_group_catalog.paused_at IS 'when the last pause began; NULL once resumed';
COMMENT ON COLUMN stream_group_catalog.resumes_at IS 'when the last pause ends or ended';

-- With the group first in the key, a dropped group's rows are found without reading the others'.
ALTER TABLE stream_group_positions ADD COLUMN state "char",
	DROP CONSTRAINT stream_group_positions_pkey,
	ADD CONSTRAINT stream_group_positions_pkey PRIMARY KEY (group_id, stream_id);
COMMENT ON COLUMN stream_group_positions.state IS 'idle, ready, claimed, delayed, letter owed or parked, by the initial; NULL in rows of 0.2.0';

ALTER TABLE stream_group_claims ADD COLUMN deadline timestamptz,
	ADD COLUMN claimed_at timestamptz, ADD COLUMN redrive bigint, ADD COLUMN worker text;
CREATE INDEX stream_group_claims_due ON stream_group_claims (group_id, deadline);
COMMENT ON COLUMN stream_group_claims.deadline IS 'when it expires, unless it has a row in stream_group_leases';
COMMENT ON COLUMN stream_group_claims.redrive IS 'the id of the redrive that it has handed out, if it has';

COMMENT ON TABLE stream_group_enrolments IS 'the backfill: how far a new group has looked through the streams that were there before it';
COMMENT ON TABLE stream_group_markers IS 'the ready queue: streams with which a group may have work, and from when';
COMMENT ON COLUMN stream_group_markers.group_id IS 'the group''s id or, for a stream with redrives, its lineage negated';
COMMENT ON COLUMN stream_group_misses.group_id IS 'the group''s lineage';
COMMENT ON COLUMN stream_catalog.metadata IS 'once the stream is deleted, its former name';
COMMENT ON TABLE stream_group_leases IS 'the deadlines of claims that were extended; the latest of a claim''s rows counts';
COMMENT ON COLUMN stream_group_positions.due_at IS 'that of its item in the ready queue; infinity if parked, NULL if idle';

CREATE OR REPLACE VIEW stream_groups AS
SELECT * FROM stream_get_groups() g
LEFT JOIN LATERAL (
	SELECT pg_catalog.max(ready_streams) AS ready_streams, pg_catalog.max(claimed_streams) AS claimed_streams,
		pg_catalog.max(retrying_streams) AS retrying_streams, pg_catalog.max(parked_streams) AS parked_streams,
		pg_catalog.max(lag) AS lag, pg_catalog.max(lag_time) AS lag_time,
		pg_catalog.max(ready_time) AS ready_time, pg_catalog.max(missed) AS missed
	FROM stream_get_group_state(g.group_name)) s ON true;

-- In 0.2.0, an UPDATE of an entry beside an acknowledgement could leave a stream
-- with work that its group did not know of.  So each group looks through its
-- streams again, as a new one does.
INSERT INTO stream_group_enrolments (group_id, provisional, next_name)
SELECT id, true, prefix FROM stream_group_catalog WHERE name IS NOT NULL;

--
-- Running a group, and erasing
--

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

SELECT pg_catalog.pg_extension_config_dump('stream_group_letters'::regclass, ''::text);
SELECT pg_catalog.pg_extension_config_dump('stream_group_redrives'::regclass, ''::text);

-- 0.2.0 kept no record of dead letters.  Make one of those that are there, before
-- anyone can append more that only look like them.
CREATE FUNCTION stream_record_old_letters() RETURNS void AS 'MODULE_PATHNAME' LANGUAGE C;
SELECT stream_record_old_letters();
DROP FUNCTION stream_record_old_letters();

--
-- Guards and privileges.  ALTER DEFAULT PRIVILEGES must neither open the new
-- relations nor close the new functions.
--

DO $$
DECLARE
	tables regclass[] := '{stream_scheduled_entries, stream_feed_catalog, stream_feed_links, stream_feed_checkpoints,
		stream_properties, stream_producers, stream_group_letters, stream_group_redrives}';
	not_guarded regclass[] := '{stream_scheduled, stream_scheduled_overdue, stream_feed_last_seq, stream_feeds,
		stream_feed_consumers, stream_feed_restore, stream_paused_groups}';
	guarded regclass;
	member record;
BEGIN
	FOREACH guarded IN ARRAY tables LOOP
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

	FOR member IN
		SELECT DISTINCT c.oid::regclass AS relation, a.grantee
		FROM pg_catalog.pg_class c, LATERAL pg_catalog.aclexplode(c.relacl) a
		WHERE (c.oid = ANY (tables::oid[]) OR c.oid = ANY (not_guarded::oid[]))
		  AND a.grantee <> c.relowner
	LOOP
		EXECUTE 'REVOKE ALL ON '::text || member.relation::text || ' FROM '::text ||
			CASE member.grantee WHEN 0::oid THEN 'PUBLIC' ELSE member.grantee::regrole::text END;
	END LOOP;
END
$$;

GRANT SELECT ON stream_scheduled, stream_scheduled_overdue TO PUBLIC;
GRANT SELECT ON stream_scheduled_entries TO pg_database_owner;
GRANT SELECT ON stream_feeds, stream_feed_consumers TO PUBLIC;
GRANT SELECT ON stream_feed_catalog, stream_feed_links, stream_feed_checkpoints, stream_feed_last_seq, stream_feed_restore
	TO pg_database_owner;
GRANT SELECT ON stream_properties, stream_producers TO pg_database_owner;
GRANT SELECT ON stream_paused_groups TO PUBLIC;
GRANT SELECT ON stream_group_letters, stream_group_redrives TO pg_database_owner;

GRANT EXECUTE ON FUNCTION stream_schedule(text, text, timestamptz, text), stream_schedule(text, json, timestamptz, text),
	stream_schedule(text, jsonb, timestamptz, text), stream_schedule(text, bytea, timestamptz, text),
	stream_unschedule(text, text), stream_get_scheduled(text), stream_get_scheduled_overdue(),
	stream_usage(text, text, bigint) TO PUBLIC;
GRANT EXECUTE ON ROUTINE stream_create_feed(text, interval), stream_drop_feed(text),
	stream_read_feed(text, bigint, bigint, boolean), stream_read_feeds(text[], bigint[], bigint, boolean),
	stream_wait_feed(text[], bigint[], interval, text, text[]), stream_feed_head(text, bigint),
	stream_claim_feed(text, text, bigint), stream_seek_feed(text, text, bigint), stream_drop_feed_consumer(text, text),
	stream_get_feeds(), stream_get_feed_consumers() TO PUBLIC;
GRANT EXECUTE ON FUNCTION
	stream_write(text[], bytea[], bigint[], bigint[], boolean[], boolean[], text[], bigint[], bigint[], bytea[], text[], interval[], timestamptz[]),
	stream_describe(text[], bigint[], text[]), stream_renew(text[], bigint[]), stream_expire(text[], bigint[], text[]),
	stream_delete_many(text[], bigint[]) TO PUBLIC;
GRANT EXECUTE ON FUNCTION stream_pause_group(text, interval), stream_resume_group(text), stream_retry_group(text, text),
	stream_redrive(text, bigint[]), stream_reset_group(text, timestamptz), stream_group_status(text, text, bigint),
	stream_get_paused_groups(), stream_erase(text, bigint) TO PUBLIC;
GRANT EXECUTE ON FUNCTION stream_read_bounded(text[], bigint[], bigint, bigint, boolean, bigint[]),
	stream_trim_finished(text) TO PUBLIC;

--
-- From here on, LISTEN on the shared channel takes a privilege.  The client
-- packages of 0.2.0 listen there for whoever reads, so say whom that concerns.
--

DO $$
DECLARE
	readers text;
BEGIN
	WITH allowed AS (
		SELECT role::oid FROM stream_grants WHERE prefix = ''::text AND privilege = ANY ('{read,listen}'::text[])
		UNION SELECT 'pg_database_owner'::regrole::oid),
	grantees AS (
		SELECT DISTINCT g.role::oid, CASE g.role::oid WHEN 0::oid THEN 'public'::text ELSE g.role::text END AS name
		FROM stream_grants g
		WHERE g.privilege = 'read'::text
		  AND g.role::oid IN (SELECT oid FROM pg_catalog.pg_roles UNION ALL SELECT 0::oid))
	SELECT pg_catalog.string_agg(g.name, ', '::text ORDER BY g.name COLLATE pg_catalog."C") INTO readers
	FROM grantees g
	WHERE NOT EXISTS (
		SELECT FROM allowed a
		WHERE a.role = 0::oid OR pg_catalog.pg_has_role(g.role, a.role, 'USAGE'::text));

	IF readers IS NOT NULL AND pg_catalog.current_setting('streams.shared_channel'::text) <> ''::text THEN
		RAISE WARNING 'these roles may no longer listen on the shared channel: %', readers USING
			DETAIL = 'The client packages of 0.2.0 listen there, and will fail with 42501 when they next connect.',
			HINT = 'Give each role the packages of 0.3.0, or stream_grant(role, ''listen''), which shows it the name of every stream.';
	END IF;
END
$$;

COMMENT ON FUNCTION stream_grant(text, text, text) IS 'allow read, append, consume or manage on names with a prefix, or listen on the shared channel';
