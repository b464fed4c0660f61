-- The actors of group_model.pl.  Each keeps its ledger in the transaction
-- that acts, so the ledgers are right after any crash or failover.
--
-- Streams named s/lossy* are trimmed and deleted, and s/sought* are sought.

CREATE TABLE written (stream_id bigint, seq bigint, stream text, data text, PRIMARY KEY (stream_id, seq));
CREATE TABLE removed (stream_id bigint, before_seq bigint, deleted boolean);
CREATE TABLE delivered (group_name text, stream_id bigint, seq bigint, suspect boolean);
CREATE TABLE events (n bigserial, group_name text, stream_id bigint, kind text, seq bigint, data text);
CREATE TABLE refusals (group_name text);
CREATE TYPE entry AS (stream text, stream_id bigint, seq bigint, data text, claim uuid, suspect boolean);

SELECT stream_create_group('burying', 's/', max_attempts => 2, dead_letters => 'dead'),
	   stream_create_group('parking', 's/', max_attempts => 3);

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

-- Fails each stream at its first bad entry, and acknowledges the rest.
CREATE PROCEDURE handle(g text, entries entry[], faults float8) LANGUAGE plpgsql AS $$
DECLARE
	claim uuid := entries[1].claim;
	acknowledged bigint := 0;
	good entry[] := '{}';
	part record;
	through bigint;
BEGIN
	FOR part IN
		SELECT stream, min(seq) FILTER (WHERE data = 'poison' AND (g = 'burying' OR stream ~ 'sought')
										   OR chance(0.02 * faults)) AS bad
		FROM unnest(entries) GROUP BY stream
	LOOP
		good := good || ARRAY(SELECT e FROM unnest(entries) e WHERE stream = part.stream AND (seq < part.bad) IS NOT FALSE);
		through := (SELECT max(seq) FROM unnest(good) WHERE stream = part.stream);
		IF through IS NOT NULL AND (part.bad IS NOT NULL OR chance(0.3)) THEN
			acknowledged := acknowledged + stream_ack(claim, part.stream, through);
		END IF;
		IF part.bad IS NOT NULL THEN
			PERFORM stream_fail(claim, part.stream, part.bad, 'bad', retry_in => '5 ms');
		END IF;
	END LOOP;
	acknowledged := acknowledged + stream_ack(claim);
	ASSERT acknowledged = cardinality(good), format('acknowledged %s of %s', acknowledged, good);
	INSERT INTO events (group_name, stream_id, kind, seq, data)
	SELECT g, stream_id, 'done', seq, data FROM unnest(good);
END $$;

-- "faults" scales how often the worker misbehaves.
CREATE PROCEDURE work(g text, faults float8) LANGUAGE plpgsql AS $$
DECLARE
	entries entry[] := ARRAY(
		SELECT (stream, stream_id, seq, coalesce(data, end_status), claim, suspect)::entry
		FROM stream_claim(g, up_to(20), CASE faults WHEN 0 THEN interval '1 min' ELSE '60 ms' END, up_to(4)));
BEGIN
	IF entries = '{}' THEN
		PERFORM pg_sleep(0.005);
		RETURN;
	END IF;
	INSERT INTO delivered SELECT g, stream_id, seq, suspect FROM unnest(entries);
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
			CALL handle(g, entries, faults);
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

-- Skips the poison that a stream is parked at, and gives any other entry another try.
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
