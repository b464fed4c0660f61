-- The stream_capture trigger.  Its grants are in grants.sql.
\ir setup.psql

CREATE FUNCTION changes(stream text, after bigint DEFAULT NULL) RETURNS jsonb
RETURN (SELECT jsonb_agg(data::jsonb) FROM stream_read(stream, after));

CREATE TABLE "Orders" (id integer PRIMARY KEY, item text);
CREATE TRIGGER capture AFTER INSERT OR UPDATE OR DELETE ON "Orders"
FOR EACH ROW EXECUTE FUNCTION stream_capture('orders');

INSERT INTO "Orders" VALUES (1, 'tea "green"');
UPDATE "Orders" SET item = NULL;
DELETE FROM "Orders";
SELECT is(changes('orders'), $$[
	{"op": "INSERT", "schema": "scratch", "table": "Orders", "old": null, "new": {"id": 1, "item": "tea \"green\""}},
	{"op": "UPDATE", "schema": "scratch", "table": "Orders",
	 "old": {"id": 1, "item": "tea \"green\""}, "new": {"id": 1, "item": null}},
	{"op": "DELETE", "schema": "scratch", "table": "Orders", "old": {"id": 1, "item": null}, "new": null}]$$,
	'one entry per change');

BEGIN;
INSERT INTO "Orders" VALUES (2, 'lost');
ROLLBACK;
SELECT is(changes('orders', 3), NULL, 'a rollback captures nothing');

COPY "Orders" FROM stdin;
2	copied
3	copied
\.
INSERT INTO "Orders" VALUES (3, 'again'), (4, 'new') ON CONFLICT (id) DO UPDATE SET item = excluded.item;
SELECT is(jsonb_path_query_array(changes('orders', 3), '$.op'), '["INSERT", "INSERT", "UPDATE", "INSERT"]',
	'COPY and ON CONFLICT');

ALTER TABLE "Orders" DROP item, ADD amount numeric DEFAULT 1.50, ADD tags text[], ADD document jsonb;
ALTER TABLE "Orders" RENAME TO "new ""name""";
UPDATE "new ""name""" SET tags = '{a}', document = '{"k": [1]}' WHERE id = 2;
SELECT is(changes('orders', 7), $$[{"op": "UPDATE", "schema": "scratch", "table": "new \"name\"",
	"old": {"id": 2, "amount": 1.50, "tags": null, "document": null},
	"new": {"id": 2, "amount": 1.50, "tags": ["a"], "document": {"k": [1]}}}]$$,
	'it follows a renamed table and its dropped and added columns');

CREATE TABLE wide (body text, size integer GENERATED ALWAYS AS (length(body)) STORED);
INSERT INTO wide SELECT string_agg(md5(i::text), '') FROM generate_series(1, 3000) i;
SELECT to_jsonb(wide) AS whole_row FROM wide \gset
CREATE TRIGGER capture AFTER DELETE ON wide FOR EACH ROW EXECUTE FUNCTION stream_capture('wide');
SET streams.max_entry_size = '64kB';
SELECT throws_ok('DELETE FROM wide', '54000', NULL, 'a change over streams.max_entry_size fails');
RESET streams.max_entry_size;
DELETE FROM wide;
SELECT is(changes('wide') #> '{0,old}', :'whole_row'::jsonb, 'toasted and generated columns');

CREATE TABLE parted (id integer, region text) PARTITION BY LIST (region);
CREATE TABLE parted_north (region text, id integer);
ALTER TABLE parted ATTACH PARTITION parted_north FOR VALUES IN ('north');
CREATE TRIGGER capture AFTER INSERT ON parted FOR EACH ROW EXECUTE FUNCTION stream_capture('parted');
INSERT INTO parted VALUES (1, 'north');
SELECT is(changes('parted'), $$[{"op": "INSERT", "schema": "scratch", "table": "parted_north",
	"old": null, "new": {"id": 1, "region": "north"}}]$$, 'a partition reports its own name');

SELECT stream_close('parted') \gset
SELECT throws_ok($$INSERT INTO parted VALUES (2, 'north')$$, 'ST001', NULL, 'a closed stream stops the table''s writes');

CREATE TABLE misused (id integer);
SELECT throws_ok(
	format('CREATE TRIGGER t %s EXECUTE FUNCTION stream_capture(%s); INSERT INTO misused VALUES (1)', timing, arguments),
	code::char(5), NULL, format('%s (%s): %s', timing, arguments, code))
FROM (VALUES
	('BEFORE INSERT ON misused FOR EACH ROW', $$'s'$$, '39P01'),
	('AFTER INSERT ON misused FOR EACH STATEMENT', $$'s'$$, '39P01'),
	('AFTER INSERT ON misused FOR EACH ROW', '', '39P01'),
	('AFTER INSERT ON misused FOR EACH ROW', $$'s', 't'$$, '39P01'),
	('AFTER INSERT ON misused FOR EACH ROW', $$''$$, '22023')) AS t (timing, arguments, code);
SELECT throws_ok('SELECT stream_capture()', '39P01', NULL, 'called outside a trigger');

SELECT * FROM finish();
