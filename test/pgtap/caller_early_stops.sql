-- No row of stream_consume or stream_claim is lost because its statement stops early.
-- test/t/caller_early_stops.pl has the cases that need a client or a commit.
\ir setup.psql

CALL fill('s', 5);
CREATE TABLE numbers AS SELECT generate_series(1, 5)::bigint AS n;
CREATE TABLE sink (seq bigint);
CREATE TABLE jobs (id bigint PRIMARY KEY);
INSERT INTO jobs SELECT generate_series(1, 5000);
ANALYZE numbers, jobs;
SELECT stream_create_group('g', 's') \gset

-- Puts a call in place of each "@<max_entries>", or "@" for more than there are.
CREATE FUNCTION with_call(statement text, call text) RETURNS text
RETURN regexp_replace(regexp_replace(statement, '@(?!<)', '@<9>', 'g'), '@<([^>]*)>', call, 'g');

-- Runs "setup" and "statement" with each of the two functions, and rolls them back.  Returns
-- "<first column of its rows> / <seqs that were not handed out>", or the SQLSTATE, if both functions agree.
CREATE FUNCTION outcome(statement text, setup text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	call text;
	outcomes text[];
	seen text;
	item record;
BEGIN
	FOREACH call IN ARRAY ARRAY[$c$stream_consume('c', 's', \1)$c$, $c$stream_claim('g', \1)$c$] LOOP
		BEGIN
			seen := '';
			EXECUTE with_call(setup, call);
			FOR item IN EXECUTE with_call(statement, call) LOOP
				seen := seen || (SELECT value FROM json_each_text(to_json(item)) LIMIT 1) || ' ';
			END LOOP;
			PERFORM stream_ack(claim) FROM stream_group_claims;
			RAISE '%/%', seen, (SELECT string_agg(' ' || seq, '') FROM remaining(with_call('@', call)) seq);
		EXCEPTION
			WHEN raise_exception THEN outcomes := outcomes || replace(SQLERRM, '<NULL>', '');
			WHEN feature_not_supported THEN outcomes := outcomes || SQLSTATE;
		END;
	END LOOP;
	RETURN CASE WHEN outcomes[1] = outcomes[2] THEN outcomes[1] ELSE outcomes::text END;
END $$;

CREATE FUNCTION remaining(call text) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
BEGIN
	RETURN QUERY EXECUTE 'SELECT seq FROM ' || call;
END $$;

CREATE FUNCTION gives(statement text, expected text, setup text DEFAULT 'SELECT') RETURNS text
RETURN is(outcome(statement, setup), expected, concat(nullif(setup, 'SELECT') || '; ', statement));

-- A LIMIT directly over the call lowers max_entries.
SELECT gives(statement, expected) FROM (VALUES
	('SELECT seq FROM @ LIMIT 2', '1 2 / 3 4 5'),
	('SELECT seq FROM @<1> LIMIT 2', '1 / 2 3 4 5'),
	('SELECT seq FROM @ LIMIT 0', '/ 1 2 3 4 5'),
	('SELECT seq FROM @ LIMIT ALL OFFSET 0', '1 2 3 4 5 /'),
	('SELECT seq FROM @ LIMIT (SELECT min(n) + 1 FROM numbers)', '1 2 / 3 4 5'),
	('SELECT seq FROM @ FETCH FIRST ROW ONLY', '1 / 2 3 4 5'),
	('SELECT seq FROM @ WITH ORDINALITY ORDER BY ordinality FETCH FIRST 2 ROWS WITH TIES', '1 2 / 3 4 5'),
	('SELECT seq FROM @ WHERE seq > 1 LIMIT 3', '2 3 / 4 5'),
	('SELECT seq + 0 FROM (SELECT * FROM @ OFFSET 0) q LIMIT 2', '1 2 / 3 4 5'),
	('SELECT seq FROM (SELECT * FROM @ LIMIT 4) q LIMIT 2', '1 2 / 3 4 5'),
	('SELECT (e).seq FROM (SELECT @ AS e LIMIT 2) q', '1 2 / 3 4 5'),
	('SELECT (SELECT seq FROM @ LIMIT 1)', '1 / 2 3 4 5'),
	('SELECT sum(seq) FROM (SELECT seq FROM @ LIMIT 2) q', '3 / 3 4 5'),
	('WITH q AS (SELECT seq FROM @ LIMIT 2) TABLE q ORDER BY 1 DESC', '2 1 / 3 4 5'),
	('INSERT INTO sink SELECT seq FROM @ LIMIT 2 RETURNING seq', '1 2 / 3 4 5'),
	('SELECT seq FROM numbers, LATERAL (SELECT seq FROM @<n + 5> LIMIT 2) q WHERE n = 1', '1 2 / 3 4 5')) t (statement, expected);
SELECT gives('SELECT seq FROM v LIMIT 2', '1 2 / 3 4 5', 'CREATE VIEW v AS SELECT * FROM @');
SELECT gives('SELECT * FROM f() LIMIT 2', '1 2 / 3 4 5',
	'CREATE FUNCTION f() RETURNS SETOF bigint STABLE BEGIN ATOMIC SELECT seq FROM @; END');

-- Any other that may have cut rows off is refused.
SELECT gives(statement, '0A000') FROM unnest(ARRAY[
	'SELECT seq FROM @ OFFSET 1',
	'SELECT seq FROM @ LIMIT 2 OFFSET 2',
	'SELECT seq FROM @ OFFSET 9',
	'SELECT count(*) FROM @ OFFSET 1',
	'SELECT seq FROM @ ORDER BY seq DESC LIMIT 2',
	'SELECT seq FROM @ ORDER BY seq LIMIT 4',
	'SELECT seq FROM @ ORDER BY seq / 3 FETCH FIRST 1 ROW WITH TIES',
	'SELECT DISTINCT seq FROM @ LIMIT 2',
	'SELECT seq, count(*) FROM @ GROUP BY seq LIMIT 2',
	'SELECT seq FROM @ GROUP BY ROLLUP (seq), ROLLUP (data) LIMIT 5',
	'SELECT seq, count(*) OVER () FROM @ LIMIT 2',
	'SELECT seq FROM @ JOIN numbers ON n = seq LIMIT 2',
	'SELECT seq FROM @, numbers LIMIT 5',
	'SELECT seq FROM numbers LEFT JOIN @<1> ON n = seq + 3 LIMIT 1',
	'SELECT seq, generate_series(1, 3) FROM @<1> LIMIT 2',
	'SELECT seq FROM @ UNION SELECT 9 LIMIT 2',
	'SELECT n FROM numbers UNION ALL SELECT seq FROM @ LIMIT 6',
	'SELECT seq FROM @ EXCEPT SELECT 9 LIMIT 2',
	'WITH q AS (SELECT seq FROM @) TABLE q LIMIT 2',
	'WITH q AS (SELECT seq FROM @) SELECT CASE WHEN seq > 9 THEN (SELECT count(*) FROM q) END FROM (TABLE q LIMIT 1) l',
	'WITH q AS (SELECT seq FROM @) SELECT seq, (SELECT count(*) FROM q) FROM q LIMIT 2',
	'WITH q AS (SELECT seq FROM @) SELECT seq FROM q WHERE seq > (SELECT min(seq) - 1 FROM q) LIMIT 2',
	'WITH q AS (SELECT seq FROM @) SELECT * FROM (TABLE q LIMIT 2) l, (SELECT max(seq) FROM q) m',
	'WITH q AS (SELECT seq FROM @) SELECT seq FROM (TABLE q LIMIT 2) l WHERE seq IN (TABLE q)',
	'WITH q AS (SELECT seq FROM @) INSERT INTO sink SELECT seq + (SELECT count(*) FROM q) FROM q LIMIT 2 RETURNING seq',
	'WITH q AS (SELECT seq FROM @) SELECT seq FROM (VALUES (1), (9)) v (x), LATERAL (SELECT seq FROM q WHERE seq >= x LIMIT 1) l',
	'WITH q AS (SELECT seq FROM @) SELECT (SELECT seq FROM q WHERE seq >= x LIMIT 1) FROM (VALUES (1), (9)) v (x)',
	'SELECT @ AS e, generate_series(1, 8) g ORDER BY g DESC LIMIT 5',
	'SELECT seq, id FROM @<3> LEFT JOIN jobs ON id = seq LIMIT 2',
	'WITH q AS (SELECT seq FROM @) SELECT (SELECT count(*) FROM q), ARRAY(TABLE q LIMIT 2)',
	'WITH RECURSIVE q AS (SELECT seq FROM @ UNION ALL SELECT seq FROM q WHERE false) TABLE q LIMIT 2',
	'WITH i AS (INSERT INTO sink SELECT seq FROM @ ORDER BY 1 LIMIT 2) SELECT 1',
	'SELECT sum(seq) FROM (SELECT seq FROM @ ORDER BY 1 LIMIT 2) q',
	'SELECT (SELECT seq FROM @ ORDER BY 1 DESC LIMIT 1)',
	'SELECT EXISTS (SELECT FROM @)',
	'SELECT n FROM numbers WHERE EXISTS (SELECT FROM @<n + 1>)',
	-- Only the first of five passes cuts a row off.
	'SELECT seq FROM numbers, LATERAL (SELECT seq FROM @<n + 3> ORDER BY 1 LIMIT 3) q']) statement;
SELECT gives('SELECT seq FROM v LIMIT 2', '0A000', 'CREATE VIEW v AS SELECT * FROM @ ORDER BY seq');
SELECT gives('SELECT seq FROM @ GROUP BY seq LIMIT 2', '0A000', 'SET LOCAL enable_hashagg = off');

-- One that has cut nothing off is not, and conditions are the caller's choice.
SELECT gives(statement, expected) FROM (VALUES
	('SELECT seq FROM @ ORDER BY seq DESC LIMIT 6', '5 4 3 2 1 /'),
	('SELECT seq FROM @<2> ORDER BY seq DESC LIMIT 2', '2 1 / 3 4 5'),
	('SELECT seq FROM @ WHERE seq > 3 ORDER BY seq LIMIT 3', '4 5 /'),
	('SELECT seq FROM @ JOIN numbers ON n = seq ORDER BY 1 LIMIT 200', '1 2 3 4 5 /'),
	('SELECT seq FROM @<1> JOIN numbers ON n = seq LIMIT 1', '1 / 2 3 4 5'),
	('SELECT count(*) FROM @ LIMIT 1', '5 /'),
	('SELECT count(*) FROM @ GROUP BY stream LIMIT 1', '5 /'),
	('SELECT ARRAY(SELECT seq FROM @) FROM numbers LIMIT 1', '[1,2,3,4,5] /'),
	('SELECT seq FROM @ UNION ALL SELECT 9 LIMIT 7', '1 2 3 4 5 9 /'),
	('SELECT seq FROM @, (TABLE numbers LIMIT 1 OFFSET 1) q', '1 2 3 4 5 /'),
	('WITH q AS (SELECT seq FROM @), i AS (INSERT INTO sink TABLE q) TABLE q LIMIT 1', '1 /'),
	('WITH i AS (INSERT INTO sink SELECT seq FROM @ RETURNING seq) TABLE i LIMIT 1', '1 /'),
	('WITH q AS (SELECT seq FROM @) SELECT (SELECT sum(seq) FROM q), (SELECT count(*) FROM q) LIMIT 1', '15 /'),
	('WITH q AS (SELECT seq FROM @) SELECT seq, (SELECT count(*) FROM q) FROM q LIMIT 5', '1 2 3 4 5 /'),
	('WITH q AS (SELECT seq FROM @), i AS (INSERT INTO sink SELECT 0 WHERE EXISTS (TABLE q)) TABLE q', '1 2 3 4 5 /'),
	('WITH q AS (SELECT seq FROM @) SELECT seq FROM numbers, LATERAL (SELECT seq FROM q WHERE seq = n OFFSET 0) l', '1 2 3 4 5 /'),
	('SELECT (e).seq FROM (SELECT @ AS e, generate_series(1, 2) LIMIT 3) q', '1 2 3 / 4 5'),
	('SELECT seq, id FROM @<2> LEFT JOIN jobs ON id = seq LIMIT 2', '1 2 / 3 4 5'),
	('WITH q AS (SELECT seq FROM @) SELECT sum(seq), (SELECT seq FROM q LIMIT 1) FROM q', '15 /'),
	('WITH q AS (SELECT seq FROM @) SELECT (SELECT sum(seq) FROM q) WHERE EXISTS (TABLE q)', '15 /'),
	('WITH q AS (SELECT seq FROM @), i AS (INSERT INTO sink SELECT sum(seq) FROM q) TABLE q LIMIT 1', '1 /'),
	('SELECT EXISTS (SELECT FROM @<1>)', 'true / 2 3 4 5'),
	('SELECT seq FROM @ WHERE seq = 2', '2 /'),
	('SELECT 2 IN (SELECT seq FROM @)', 'true /')) t (statement, expected);
SELECT gives('SELECT count(*) FROM @ GROUP BY stream LIMIT 1', '5 /', 'SET LOCAL enable_hashagg = off');
SELECT gives('SELECT n FROM numbers WHERE n = 2 AND n + 0 IN (SELECT seq FROM @)', '2 /',
	format('SET LOCAL enable_%s = off; SET LOCAL enable_%s = off', one, other))
FROM (VALUES ('hashjoin', 'mergejoin'), ('hashjoin', 'nestloop'), ('mergejoin', 'nestloop')) t (one, other);
SELECT results_eq($$SELECT seq::int FROM numbers, LATERAL (SELECT seq FROM stream_consume('passes', 's', 2 + n - n) ORDER BY 1 LIMIT 2) q$$,
	ARRAY[1, 2, 3, 4, 5], 'each pass of a LIMIT is counted by itself');
SELECT results_eq($$SELECT (e).seq::int FROM (SELECT stream_consume('list', 's', 2 + n - n) AS e FROM numbers LIMIT 3) q$$,
	ARRAY[1, 2, 3], 'calls in a select list share a LIMIT');
SELECT is(returned($$stream_consume('list', 's')$$), '4:e4 5:e5', 'and the last one takes no more than is left of it');
SELECT is_empty($$SELECT FROM stream_consume('list', 's') ORDER BY seq LIMIT 1 OFFSET 1$$, 'with no rows, nothing can be lost');

-- Functions
SELECT gives('SELECT f()', expected, format(
	'CREATE FUNCTION f() RETURNS bigint LANGUAGE plpgsql AS $f$ DECLARE x bigint; c refcursor; BEGIN %s; RETURN x; END $f$', body))
FROM (VALUES
	('SELECT seq INTO x FROM @', '1 / 2 3 4 5'),
	('SELECT seq INTO STRICT x FROM @<1>', '1 / 2 3 4 5'),
	('EXECUTE $q$SELECT seq FROM @ LIMIT 1$q$ INTO x', '1 / 2 3 4 5'),
	('SELECT seq INTO x FROM @ ORDER BY seq', '0A000'),
	('SELECT seq INTO x FROM @<1> ORDER BY seq', '1 / 2 3 4 5'),
	('SELECT n INTO x FROM @<1> JOIN numbers ON n = seq', '1 / 2 3 4 5'),
	('SELECT n INTO x FROM @ JOIN numbers ON n = seq', '0A000'),
	('SELECT sum(seq) INTO x FROM @', '15 /'),
	('SELECT sum(seq) INTO x FROM @ GROUP BY stream', '15 /'),
	('PERFORM FROM @; GET DIAGNOSTICS x = ROW_COUNT', '5 /'),
	('PERFORM FROM @ LIMIT 2; GET DIAGNOSTICS x = ROW_COUNT', '2 / 3 4 5'),
	('FOR x IN SELECT seq FROM @ LOOP END LOOP', '5 /'),
	('FOR x IN SELECT seq FROM @ LOOP EXIT WHEN x = 2; END LOOP', '0A000'),
	('FOR x IN SELECT seq FROM @<1> LOOP EXIT; END LOOP', '1 / 2 3 4 5'),
	('OPEN c FOR SELECT seq FROM @; FETCH c INTO x; CLOSE c', '0A000'),
	('OPEN c FOR SELECT seq FROM @<2>; FETCH c INTO x; FETCH c INTO x; CLOSE c', '2 / 3 4 5'),
	('OPEN c FOR SELECT seq FROM @; MOVE c', '0A000'),
	('OPEN c FOR SELECT seq FROM @; CLOSE c; x := 0', '0 / 1 2 3 4 5')) t (body, expected);
SELECT gives('SELECT f()', '0A000', 'CREATE FUNCTION f() RETURNS bigint BEGIN ATOMIC SELECT seq FROM @; END');
SELECT gives('SELECT f()', '1 / 2 3 4 5', 'CREATE FUNCTION f() RETURNS bigint BEGIN ATOMIC SELECT seq FROM @<1>; END');
SELECT gives('SELECT f()', '1 2 3 4 5 /', 'CREATE FUNCTION f() RETURNS SETOF bigint BEGIN ATOMIC SELECT seq FROM @; END');
SELECT gives(statement, expected, format(
	'CREATE FUNCTION f() RETURNS %s BEGIN ATOMIC WITH i AS (INSERT INTO sink VALUES (0)) SELECT seq FROM %s; END', type, call))
FROM (VALUES
	('SELECT f()', 'bigint', '@', '0A000'),
	('SELECT * FROM f()', 'bigint', '@', '0A000'),
	('SELECT f()', 'bigint', '@<1>', '1 / 2 3 4 5'),
	('SELECT f()', 'SETOF bigint', '@', '1 2 3 4 5 /'),
	('SELECT * FROM f()', 'SETOF bigint', '@', '1 2 3 4 5 /')) t (statement, type, call, expected);

-- A generic plan, with the limit as a parameter.
SET plan_cache_mode = force_generic_plan;
PREPARE some_rows AS SELECT seq FROM stream_consume('prepared', 's') LIMIT $1;
SELECT results_eq('EXECUTE some_rows(1)', ARRAY[1::bigint], 'a parameter lowers max_entries');
SELECT results_eq('EXECUTE some_rows(2)', ARRAY[2, 3]::bigint[], 'anew each time');
SELECT results_eq('EXECUTE some_rows(NULL)', ARRAY[4, 5]::bigint[], 'and NULL does not');

SELECT * FROM finish();
