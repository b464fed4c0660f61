-- The actors of feed_model.pl, and its audit.

-- What the writers have done, recorded in the transactions that did it.
CREATE TABLE written (
	id			bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	stream_id	bigint NOT NULL,
	seq			bigint,		-- NULL for a deletion
	data		text,
	follows		bigint,		-- a row of this table that had committed, or was our own, before the append
	fed			boolean		-- the feed had been built before the append
);

-- The final order, as a consumer of the whole feed has got it.
CREATE TABLE truth (feed_seq bigint PRIMARY KEY, stream text, stream_id bigint, seq bigint, data text, kind text);

CREATE FUNCTION pick(n integer) RETURNS integer RETURN floor(random() * n);

-- Some names are in no part, and some outside the feed.
CREATE FUNCTION some_stream() RETURNS text
RETURN (ARRAY['f/1/a', 'f/1/b', 'f/1/ab', 'f/10/a', 'f/2/a', 'f/2/x/y', 'f/1', 'f/3', 'f/3/a', 'g/1/a'])[1 + pick(10)];

CREATE PROCEDURE append_somehow() LANGUAGE plpgsql AS $$
DECLARE
	name text := some_stream();
	payload text := gen_random_uuid();
	follows bigint := (SELECT max(id) FROM written);
	fed boolean := EXISTS (SELECT FROM stream_feed_catalog WHERE NOT building);
	way integer := pick(20);
	count integer := CASE pick(40) WHEN 0 THEN 300 ELSE 1 + pick(4) END;
	id bigint;
	last bigint;
BEGIN
	IF way < 4 THEN
		INSERT INTO written (stream_id, seq, data, follows, fed)
		SELECT m.stream_id, m.seq, payload, follows, fed
		FROM stream_append_many(ARRAY[name, some_stream(), some_stream()], array_fill(payload, '{3}'), raise_errors => false) m
		WHERE error IS NULL AND stream LIKE 'f/%';
		RETURN;
	ELSIF way = 4 THEN
		PERFORM stream_append_autonomous('f/' || 1 + pick(2) || '/auto', payload);
		RETURN;
	END IF;

	PERFORM stream_create(name);
	id := (SELECT stream_id FROM stream_info(name));
	IF id IS NULL THEN
		RETURN;
	ELSIF way < 9 THEN
		last := stream_append_batch(name, array_fill(payload, ARRAY[count]), stream_id => id);
	ELSE
		count := 1;
		last := stream_append(name, payload, key => CASE WHEN way = 9 THEN payload END, stream_id => id);
	END IF;
	INSERT INTO written (stream_id, seq, data, follows, fed)
	SELECT id, last - n, payload, follows, fed FROM generate_series(0, count - 1) n WHERE name LIKE 'f/%';
END $$;

CREATE PROCEDURE write() LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('lock_timeout', '50ms', true);
	FOR i IN 0..pick(3) LOOP
		BEGIN
			CALL append_somehow();
			PERFORM pg_sleep(0.003 * pick(2));
			IF pick(8) = 0 THEN
				RAISE SQLSTATE 'TEST0';
			END IF;
		EXCEPTION WHEN SQLSTATE 'TEST0' OR SQLSTATE 'ST004' OR deadlock_detected OR lock_not_available THEN
		END;
	END LOOP;
	IF pick(8) = 0 THEN
		ROLLBACK;
	END IF;
END $$;

CREATE PROCEDURE administer() LANGUAGE plpgsql AS $$
DECLARE
	name text := some_stream();
	info record;
BEGIN
	PERFORM pg_sleep(0.02), set_config('lock_timeout', '50ms', true);
	SELECT * INTO info FROM stream_info(name);
	IF pick(3) > 0 THEN
		PERFORM stream_trim(name, coalesce(info.last_seq, 0) - pick(3) + 2);
	ELSIF info.stream_id IS NOT NULL THEN
		INSERT INTO written (stream_id, fed) SELECT info.stream_id, EXISTS (SELECT FROM stream_feed_catalog) WHERE name LIKE 'f/%';
		PERFORM stream_delete(name);
	END IF;
EXCEPTION WHEN deadlock_detected OR lock_not_available THEN
END $$;

CREATE PROCEDURE project() LANGUAGE plpgsql AS $$
DECLARE
	ready text[];
	last bigint;
BEGIN
	CALL stream_wait_feed('{f/}', timeout => '50 ms', consumer => 'truth', ready => ready);
	WITH rows AS (
		INSERT INTO truth SELECT feed_seq, stream, stream_id, seq, data, kind FROM stream_claim_feed('truth', 'f/', 1 + pick(500))
		RETURNING feed_seq)
	SELECT max(feed_seq) INTO last FROM rows;
	IF last IS NOT NULL THEN
		PERFORM stream_seek_feed('truth', 'f/', last);
	END IF;
	IF pick(8) = 0 THEN
		ROLLBACK;
	END IF;
END $$;

-- Each row is a rule that was broken, and how often.
CREATE VIEW faults AS
WITH placed AS (
	SELECT w.*, t.feed_seq, t.data AS data_read, t.kind
	FROM written w LEFT JOIN truth t ON t.stream_id = w.stream_id AND coalesce(t.seq = w.seq, t.kind = 'deleted'))
SELECT rule, count FROM (VALUES
	('an entry or deletion is missing', (SELECT count(*) FROM placed WHERE fed AND feed_seq IS NULL)),
	('a kept entry is missing',
	 (SELECT count(*) FROM stream_list('f/') l JOIN stream_entries e USING (stream_id)
	  WHERE NOT EXISTS (SELECT FROM truth t WHERE (t.stream_id, t.seq) = (e.stream_id, e.seq)))),
	('a payload is wrong', (SELECT count(*) FROM placed WHERE kind = 'entry' AND data_read IS DISTINCT FROM data)),
	('a row was never written',
	 (SELECT count(*) FROM truth t WHERE stream NOT LIKE '%/auto' AND NOT EXISTS (SELECT FROM placed p WHERE p.feed_seq = t.feed_seq))),
	('a stream is out of order, or has an entry twice',
	 (SELECT count(*) FROM (SELECT seq <= lag(seq) OVER (PARTITION BY stream_id ORDER BY feed_seq) AS wrong FROM truth) t WHERE wrong)),
	('an entry precedes one that had committed',
	 (SELECT count(*) FROM placed later JOIN placed earlier ON earlier.id = later.follows WHERE earlier.feed_seq > later.feed_seq))
) AS checked (rule, count)
WHERE count > 0;
