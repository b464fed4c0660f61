-- Appends belong to the caller's transaction, wherever they are called from.
\ir setup.psql

BEGIN;
SELECT stream_append('s', 'lost') \gset
ROLLBACK;
SELECT is_empty($$SELECT * FROM stream_info('s')$$, 'a rollback undoes the creation');
SELECT is(stream_append('s', 'a'), 1::bigint, 'and the name starts at 1');

BEGIN;
CALL fill('s', 5000);
ROLLBACK;
SELECT is(stream_append('s', 'b'), 2::bigint, 'a rollback with nobody behind it leaves no gap');

BEGIN;
SELECT stream_append('s', 'c') \gset
SAVEPOINT outer_one;
SELECT stream_append('s', 'lost'), stream_append('inner', 'lost') AS b \gset
SAVEPOINT inner_one;
SELECT stream_append('s', 'lost too') \gset
RELEASE inner_one;
ROLLBACK TO outer_one;
SAVEPOINT kept;
SELECT stream_append('s', 'd'), stream_append('inner', 'kept') AS b \gset
RELEASE kept;
SELECT is(entries('s', 2), '3:c 4:d', 'a transaction reads its own entries, less those rolled back');
SELECT is_empty($$SELECT * FROM stream_blockers('s') WHERE pid <> pg_backend_pid()$$, 'nobody else holds them back');
COMMIT;
SELECT is(entries('s'), '1:a 2:b 3:c 4:d', 'so does everyone after the commit');
SELECT is(entries('inner'), '1:kept', 'a stream whose creation was rolled back to a savepoint is created again');

BEGIN;
SAVEPOINT attempt;
SELECT stream_delete('s'), stream_append('s', 'successor'), stream_close('s') \gset
ROLLBACK TO attempt;
SELECT is(stream_append('s', 'e'), 5::bigint, 'a rollback to a savepoint brings a replaced stream back');
COMMIT;

BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT is(stream_append('levels', 'a'), 1::bigint, 'REPEATABLE READ appends');
SELECT is(entries('levels'), '1:a', 'and reads its own entry');
COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT is(stream_append('levels', 'b'), 2::bigint, 'SERIALIZABLE appends');
SELECT is(returned($$stream_consume('c', 'levels')$$), '1:a 2:b', 'and consumes its own entry');
COMMIT;

-- PL/pgSQL
DO $$
BEGIN
	FOR i IN 1..200 LOOP
		BEGIN
			PERFORM stream_append('handled', i::text);
			PERFORM 1 / (i % 2);
		EXCEPTION WHEN division_by_zero THEN
		END;
	END LOOP;
END $$;
SELECT results_eq($$SELECT seq::int, data::int FROM stream_read('handled')$$,
	'SELECT i, 2 * i - 1 FROM generate_series(1, 100) i', 'exception blocks undo their appends');

CREATE FUNCTION descend(depth integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM stream_append('nested', depth::text);
	IF depth < 100 THEN
		PERFORM descend(depth + 1);
	END IF;
	PERFORM 1 / (depth - 81);
EXCEPTION WHEN division_by_zero THEN
END $$;
SELECT descend(1) \gset
SELECT results_eq($$SELECT data::int FROM stream_read('nested')$$, 'SELECT generate_series(1, 80)',
	'also 100 levels deep');

DO $$
BEGIN
	FOR i IN 1..4 LOOP
		PERFORM stream_append('procedure', i::text);
		IF i % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
	END LOOP;
END $$;
SELECT is(entries('procedure'), '1:2 2:4', 'COMMIT and ROLLBACK in a procedure');

DO $$
DECLARE
	e record;
BEGIN
	FOR e IN SELECT * FROM stream_read('procedure') LOOP
		PERFORM stream_append('procedure', e.data || '!');
		COMMIT;
	END LOOP;
END $$;
SELECT is(entries('procedure', 2), '3:2! 4:4!', 'a loop that commits while it reads');

SELECT count(stream_append('levels', data)) FROM stream_read('levels') \gset
SELECT is(entries('levels'), '1:a 2:b 3:a 4:b', 'a statement that copies a stream onto itself ends');

-- Triggers
CREATE TABLE orders (id integer CHECK (id > 0));
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM stream_append('orders', concat_ws(' ', TG_NAME, NEW.id));
	RETURN NEW;
END $$;
CREATE TRIGGER before_row BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
CREATE TRIGGER after_all AFTER INSERT ON orders EXECUTE FUNCTION announce();
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce();
SELECT throws_ok('INSERT INTO orders VALUES (1), (0)', '23514', NULL, 'a statement fails after its triggers appended');
INSERT INTO orders VALUES (7);
SELECT is(entries('orders'), '1:before_row 7 2:after_all 3:at_commit 7', 'triggers append, up to the commit');

CREATE TABLE receipts (seq bigint DEFAULT stream_append('receipts', 'x'));
INSERT INTO receipts SELECT FROM generate_series(1, 2);
SELECT results_eq('SELECT seq::int FROM receipts ORDER BY 1', ARRAY[1, 2], 'an append as a column default');

SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SELECT count(stream_append('parallel', seq::text)) FROM receipts \gset
SELECT is(entries('parallel'), '1:1 2:2', 'an append in a query that would otherwise run in parallel');

SELECT * FROM finish();
