-- stream_set_defaults and stream_defaults.
\ir setup.psql

CREATE FUNCTION settings(name text) RETURNS text
RETURN (SELECT concat_ws(' ', 'ttl=' || ttl, 'entries=' || max_entries, 'age=' || max_age, 'idle=' || idle_timeout)
	FROM stream_info(name));

CREATE FUNCTION born(name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	PERFORM stream_append(name, 'x');
	RETURN settings(name);
END $$;

SELECT stream_append('chat/old', 'x'),
	stream_set_defaults('chat/', '1 day', 100, '2 days', '3 days'),
	stream_set_defaults('chat/7/', max_entries => 7),
	stream_set_defaults('chat/7/a', ttl => '0'),
	stream_set_defaults('chat/7/ab', max_entries => 8),
	stream_set_defaults('é', max_entries => 9) \g /dev/null

SELECT is(born('chat/1'), 'ttl=1 day entries=100 age=2 days idle=3 days', 'a new stream takes its prefix''s settings');
SELECT is(born('chat/old'), '', 'an older one does not');
SELECT is(born(name), expected, 'the longest prefix of ' || name) FROM (VALUES
	('chat/7/', 'entries=7'), ('chat/7/b', 'entries=7'), ('chat/7/ac', ''), ('chat/7/abc', 'entries=8'),
	('chat/8', 'ttl=1 day entries=100 age=2 days idle=3 days'), ('chat', ''), ('d', ''), ('a', ''),
	('éa', 'entries=9'), ('ê', '')) AS t (name, expected);

CREATE TABLE captured (a integer);
CREATE TRIGGER capture AFTER INSERT ON captured FOR EACH ROW EXECUTE FUNCTION stream_capture('chat/7/capture');
INSERT INTO captured VALUES (1);
SELECT stream_close('chat/7/close'), stream_touch('chat/7/touch'), stream_create('chat/7/create'),
	stream_append_batch('chat/7/batch', '{a}'), stream_append_many('{chat/7/many}', '{a}') \g /dev/null
SELECT is(settings('chat/7/' || way), 'entries=7', 'also one made by ' || way)
FROM unnest('{capture,close,touch,create,batch,many}'::text[]) AS way;

SELECT stream_create('chat/given', ttl => '0', max_entries => 5) \g /dev/null
SELECT is(settings('chat/given'), 'entries=5 age=2 days idle=3 days', 'arguments go first, and zero means none');

SET streams.default_ttl = '5 days';
SELECT alike(born('chat/2'), 'ttl=1 day %', 'the prefix goes before streams.default_ttl');
SELECT is(born('chat/7/c'), 'ttl=5 days entries=7', 'which fills in where it sets none');
SELECT is(born('chat/7/a2'), '', 'but not where it sets zero');
SELECT stream_create('chat/7/made') \g /dev/null
SELECT is(settings('chat/7/made'), 'entries=7', 'nor for stream_create');
RESET streams.default_ttl;

SELECT stream_set_defaults('chat/', max_age => '1 hour'), stream_set_defaults('chat/7/'), stream_set_defaults('none'),
	stream_set_defaults('', max_entries => 1), stream_set_defaults('', max_entries => 2) \g /dev/null
SELECT is(born('chat/7/d'), 'age=01:00:00', 'a call replaces the row, and one with no setting removes it');
SELECT is(born('other'), 'entries=2', 'the empty prefix covers all');
SELECT is((SELECT string_agg(d::text, ' ') FROM stream_defaults AS d),
	'("",,2,,) (chat/,,,01:00:00,) (chat/7/a,00:00:00,,,) (chat/7/ab,,8,,) (é,,9,,)', 'stream_defaults');

BEGIN;
SELECT stream_set_defaults('own/', '1 day'), stream_set_defaults('own/', '2 days') \g /dev/null
SAVEPOINT removing;
SELECT stream_set_defaults('own/') \g /dev/null
SELECT born('own/1') AS without \gset
ROLLBACK TO removing;
SELECT born('own/2') AS restored \gset
ROLLBACK;
SELECT is(concat_ws(', ', :'without', :'restored', born('own/3')), 'entries=2, ttl=2 days, entries=2',
	'a transaction''s own changes count at once, until they are rolled back');

BEGIN READ ONLY;
SELECT raises($$stream_set_defaults('a', '1 day')$$, '25006');
COMMIT;

SELECT raises('stream_set_defaults(' || arguments || ')', code) FROM (VALUES
	($$NULL, '1 s'$$, '22004'), ($$E'a\n', '1 s'$$, '22023'), ($$repeat('a', 256), '1 s'$$, '22023'),
	($$'a', '-1 s'$$, '22023'), ($$'a', max_entries => -1$$, '22023'), ($$'a', max_age => '1001 years'$$, '22023'),
	($$'a', idle_timeout => '-1 s'$$, '22023')) AS t (arguments, code);
SELECT throws_ok($$UPDATE stream_prefixes SET ttl = '-1 s'$$, '23514', NULL, 'a bad value by hand');

CREATE ROLE regress_defaults;
SELECT stream_grant('regress_defaults', 'manage', 'chat/7/'), stream_grant('regress_defaults', 'append', 'é') \g /dev/null
SET ROLE regress_defaults;
SELECT succeeds($$stream_set_defaults('chat/7/x', '1 day')$$, 'manage over the prefix');
SELECT raises($$stream_set_defaults('chat/', '1 day')$$, '42501', 'a wider prefix');
SELECT raises($$stream_set_defaults('é', '1 day')$$, '42501', 'another privilege');
SELECT is((SELECT string_agg(prefix, ' ') FROM stream_defaults), 'chat/7/a chat/7/ab chat/7/x é',
	'a role sees the prefixes that it has a grant over');
RESET ROLE;
DROP ROLE regress_defaults;

SELECT * FROM finish();
