-- The actors of group_model.pl.  Each keeps its ledger in the transaction
-- that acts, so the ledgers are right after any crash or failover.
--
-- Streams named s/lossy* are trimmed and deleted, and s/sought* are sought.  All
-- groups are paused and retried, those with dead letters are redriven, and
-- "rewound" is reset.  Each reset begins a new era, which has the group's new id.

CREATE TABLE written (stream_id bigint, seq bigint, stream text, data text, PRIMARY KEY (stream_id, seq));
CREATE TABLE removed (stream_id bigint, before_seq bigint, deleted boolean);
CREATE TABLE delivered (group_name text, stream_id bigint, seq bigint, suspect boolean, redrive bigint);
CREATE TABLE events (n bigserial, group_name text, stream_id bigint, kind text, seq bigint, data text, era bigint, redrive bigint);
CREATE TABLE starts (era bigint, stream_id bigint, earliest bigint, latest bigint);
CREATE TABLE pauses (group_name text, paused_at timestamptz);
CREATE TABLE operations (group_name text, kind text, result bigint);
CREATE TABLE refusals (group_name text);
CREATE TYPE entry AS (stream text, stream_id bigint, seq bigint, data text, claim uuid, suspect boolean);

SELECT stream_create_group('burying', 's/', max_attempts => 2, dead_letters => 'dead'),
	   stream_create_group('parking', 's/', max_attempts => 3),
	   stream_create_group('rewound', 's/', max_attempts => 2, dead_letters => 'dead');

CREATE FUNCTION chance(p float8) RETURNS boolean RETURN random() < p;
CREATE FUNCTION up_to(n bigint) RETURNS bigint RETURN 1 + floor(random() * n);
CREATE FUNCTION id_of(name text) RETURNS bigint RETURN (SELECT stream_id FROM stream_info(name));

CREATE PROCEDURE append_some() LANGUAGE plpgsql AS $$
DECLARE
	name text := 's/' || ('{plain,lossy,sought}'::text[])[up_to(3)] || up_to(3);
	id bigint := id_of(name);
	batch text[] := ARRAY(SELECT CASE WHEN chance(0.02) THEN 'poison' ELSE random()::text END
						  FROM generate_series(1, up_to(3)));
	last bigint;
BEGIN
	IF id IS NULL OR chance(0.3) THEN
		INSERT INTO written
		SELECT stream_id, seq, stream, batch[ordinality]
		FROM stream_append_many(array_fill(name, ARRAY[cardinality(batch)]), batch) WITH ORDINALITY;
	ELSIF name ~ 'lossy' AND chance(0.02) THEN
		INSERT INTO written VALUES (id, stream_close(name, stream_id => id), name, 'done') ON CONFLICT DO NOTHING;
	ELSE
		last := stream_append_batch(name, batch, stream_id => id);
		INSERT INTO written SELECT id, last - cardinality(batch) + i, name, batch[i] FROM generate_subscripts(batch, 1) i;
	END IF;
	IF chance(0.1) THEN
		RAISE SQLSTATE 'UNDO1';
	END IF;
EXCEPTION WHEN SQLSTATE 'UNDO1' OR SQLSTATE 'ST001' OR SQLSTATE 'ST004' OR deadlock_detected THEN
END $$;

CREATE PROCEDURE write() LANGUAGE plpgsql AS $$
BEGIN
	FOR i IN 1 .. up_to(2) LOOP
		CALL append_some();
		PERFORM pg_sleep(random() * 0.02);
	END LOOP;
	IF chance(0.15) THEN
		ROLLBACK;
	END IF;
END $$;

-- Fails each stream at its first bad entry, and acknowledges the rest.  Poison
-- that is redriven is often good.
CREATE PROCEDURE handle(g text, entries entry[], faults float8, era bigint, redrive bigint) LANGUAGE plpgsql AS $$
DECLARE
	claim uuid := entries[1].claim;
	acknowledged bigint := 0;
	good entry[] := '{}';
	part record;
	through bigint;
BEGIN
	FOR part IN
		SELECT stream, min(seq) FILTER (WHERE data = 'poison' AND (g <> 'parking' OR stream ~ 'sought')
										   AND (redrive IS NULL OR chance(0.7 * faults))
										   OR chance(0.02 * faults)) AS bad
		FROM unnest(entries) GROUP BY stream
	LOOP
		good := good || ARRAY(SELECT e FROM unnest(entries) e WHERE stream = part.stream AND (seq < part.bad) IS NOT FALSE);
		through := (SELECT max(seq) FROM unnest(good) WHERE stream = part.stream);
		IF through IS NOT NULL AND (part.bad IS NOT NULL OR chance(0.3)) THEN
			acknowledged := acknowledged + stream_ack(claim, part.stream, through);
		END IF;
		IF part.bad IS NOT NULL THEN
			PERFORM stream_fail(claim, part.stream, part.bad, 'bad', retry_in => CASE WHEN chance(0.1 * faults) THEN interval '1 h' ELSE '5 ms' END);
		END IF;
	END LOOP;
	acknowledged := acknowledged + stream_ack(claim);
	ASSERT acknowledged = cardinality(good), format('acknowledged %s of %s', acknowledged, good);
	INSERT INTO events (group_name, stream_id, kind, seq, data, era, redrive)
	SELECT g, stream_id, CASE WHEN redrive IS NULL THEN 'done' ELSE 'redone' END, seq, data, era, redrive FROM unnest(good);
END $$;

-- The start of the group's pause, if it has one whose commit has returned.
CREATE FUNCTION pause_of(g text) RETURNS timestamptz
RETURN (SELECT max(paused_at) FROM stream_paused_groups NATURAL JOIN pauses WHERE group_name = g);

-- "faults" scales how often the worker misbehaves.
CREATE PROCEDURE work(g text, faults float8) LANGUAGE plpgsql AS $$
DECLARE
	pause timestamptz := pause_of(g);
	entries entry[] := ARRAY(
		SELECT (stream, stream_id, seq, coalesce(data, end_status), claim, suspect)::entry
		FROM stream_claim(g, up_to(20), CASE faults WHEN 0 THEN interval '1 min' ELSE '60 ms' END, up_to(4)));
	era bigint;
	redrive bigint;
BEGIN
	IF pause = pause_of(g) THEN
		ASSERT entries = '{}', 'claimed during a pause';
		INSERT INTO operations VALUES (g, 'paused claim', 1);
	END IF;
	IF entries = '{}' THEN
		PERFORM pg_sleep(0.005);
		RETURN;
	END IF;
	SELECT group_id, c.redrive INTO STRICT era, redrive FROM stream_group_claims c WHERE claim = entries[1].claim;
	ASSERT redrive IS NULL OR cardinality(entries) = 1, 'a redrive did not come alone';
	INSERT INTO delivered SELECT g, stream_id, seq, suspect, redrive FROM unnest(entries);
	IF chance(0.8) THEN
		COMMIT;
	END IF;

	PERFORM pg_sleep(0.1) WHERE chance(0.05 * faults);
	BEGIN
		IF chance(0.1) THEN
			PERFORM stream_extend(entries[1].claim, '100 ms');
		END IF;
		IF chance(0.05 * faults) THEN
			PERFORM stream_release(entries[1].claim);
		ELSE
			CALL handle(g, entries, faults, era, redrive);
		END IF;
	EXCEPTION WHEN SQLSTATE 'ST006' THEN
		INSERT INTO refusals VALUES (g);
	END;
	PERFORM pg_sleep(random() * 0.005 * faults);
	IF chance(0.04 * faults) THEN
		ROLLBACK;
	END IF;
END $$;

CREATE PROCEDURE seek(g text, name text, after bigint) LANGUAGE plpgsql AS $$
DECLARE
	reached bigint := stream_seek_group(g, name, after);
BEGIN
	INSERT INTO events (group_name, stream_id, kind, seq) VALUES (g, id_of(name), 'seek', reached);
END $$;

-- Skips the poison that a stream is parked at, and seeks to any other entry that one is parked at.
CREATE PROCEDURE unpark(pattern text) LANGUAGE plpgsql AS $$
DECLARE
	parked record;
	poison bigint;
BEGIN
	FOR parked IN
		SELECT l.stream, greatest(l.checkpoint, coalesce(i.first_seq - 1, i.last_seq)) AS after
		FROM stream_lag('parking') l, stream_info(l.stream) i WHERE state = 'parked' AND l.stream ~ pattern
	LOOP
		poison := (SELECT seq FROM stream_read(parked.stream, parked.after, 1) WHERE data = 'poison' AND stream ~ 'sought');
		CALL seek('parking', parked.stream, coalesce(poison, parked.after));
		COMMIT;
	END LOOP;
END $$;

-- One session does all of this, so a name keeps its stream_id meanwhile.
CREATE PROCEDURE administer() LANGUAGE plpgsql AS $$
DECLARE
	lossy text := 's/lossy' || up_to(3);
	sought text := 's/sought' || up_to(3);
	id bigint := id_of(lossy);
	before bigint := stream_head(lossy) + 3 - up_to(5);
BEGIN
	IF id IS NOT NULL AND chance(0.15) THEN
		INSERT INTO removed SELECT id, NULL, true WHERE stream_delete(lossy);
	ELSIF id IS NOT NULL AND before > 0 AND chance(0.5) THEN
		INSERT INTO removed SELECT id, before, false WHERE stream_trim(lossy, before) > 0;
	ELSIF id_of(sought) IS NOT NULL AND chance(0.4) THEN
		CALL seek(('{burying,parking}'::text[])[up_to(2)], sought, greatest(stream_head(sought) + 1 - up_to(10), 0));
	END IF;
	PERFORM pg_sleep(random() * 0.01);
	IF chance(0.2) THEN
		ROLLBACK;
	END IF;
	COMMIT;
	CALL unpark('sought');
	PERFORM pg_sleep(0.03);
END $$;

CREATE FUNCTION cursors_at(moment timestamptz) RETURNS jsonb
RETURN (SELECT jsonb_object_agg(stream_id, stream_cursor_at(stream, moment)) FROM stream_list('s/'));

-- The group must start between what stream_cursor_at says before the call and after it.
CREATE PROCEDURE reset(moment timestamptz) LANGUAGE plpgsql AS $$
DECLARE
	before jsonb := cursors_at(moment);
	after jsonb;
BEGIN
	PERFORM stream_reset_group('rewound', moment);
	after := cursors_at(moment);
	INSERT INTO starts
	SELECT id, key::bigint, coalesce((before ->> key)::bigint, 0), value::bigint
	FROM stream_group_catalog, jsonb_each_text(coalesce(before, '{}') || coalesce(after, '{}')) WHERE name = 'rewound';
	INSERT INTO operations VALUES ('rewound', 'reset', 1);
END $$;

-- Several sessions do this at once.
CREATE PROCEDURE operate() LANGUAGE plpgsql AS $$
DECLARE
	g text := ('{burying,parking,rewound}'::text[])[up_to(3)];
	choice float8 := random();
	pause timestamptz;
BEGIN
	IF choice < 0.1 THEN
		PERFORM stream_pause_group(g, CASE WHEN chance(0.8) THEN random() * interval '100 ms' END);
		pause := (SELECT paused_at FROM stream_paused_groups WHERE group_name = g);
	ELSIF choice < 0.4 THEN
		INSERT INTO operations VALUES (g, 'resume', stream_resume_group(g)::int);
	ELSIF choice < 0.6 THEN
		INSERT INTO operations VALUES (g, 'retry', stream_retry_group(g, CASE WHEN chance(0.3) THEN 's/plain' || up_to(3) END));
	ELSIF choice < 0.9 THEN
		INSERT INTO operations
		VALUES (g, 'redrive', stream_redrive(g, CASE WHEN chance(0.3) THEN ARRAY[stream_head('dead') + 1, up_to(stream_head('dead') + 1)] END));
	ELSE
		CALL reset(CASE WHEN chance(0.05) THEN '-infinity' WHEN chance(0.5) THEN clock_timestamp() ELSE now() - random() * interval '300 ms' END);
	END IF;
	PERFORM pg_sleep(random() * 0.02);
	IF chance(0.2) THEN
		ROLLBACK;
	ELSE
		COMMIT;
		INSERT INTO pauses SELECT g, pause WHERE pause IS NOT NULL;
	END IF;
	COMMIT;
	PERFORM pg_sleep(0.02);
END $$;
