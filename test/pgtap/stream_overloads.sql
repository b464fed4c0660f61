-- Which overload a call reaches.  Drivers send most parameters untyped, as
-- PREPARE without a type list does.
\ir setup.psql

CREATE FUNCTION last_entry() RETURNS text
RETURN (SELECT coalesce('text ' || data, 'bytes ' || bytes::text) FROM stream_read('s') ORDER BY seq DESC LIMIT 1);

CREATE FUNCTION stores(statement text, expected text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE statement;
	RETURN is(last_entry(), expected, statement);
END $$;

SELECT stores('SELECT ' || call, expected) FROM (VALUES
	($$stream_append('s', '{"b":1,  "a":2}')$$, 'text {"b":1,  "a":2}'),
	($$stream_append('s', '\x01')$$, 'text \x01'),
	($$stream_append('s', 'v'::varchar)$$, 'text v'),
	($$stream_append('s'::varchar, 'n'::name)$$, 'text n'),
	($$stream_append('s', '{"b":1,  "a":2}'::json)$$, 'text {"b":1,  "a":2}'),
	($$stream_append('s', '{"b":1,  "a":2}'::jsonb)$$, 'text {"a": 2, "b": 1}'),
	($$stream_append('s', '"quoted"'::jsonb)$$, 'text "quoted"'),
	($$stream_append('s', 'null'::jsonb)$$, 'text null'),
	($$stream_append('s', '\x01'::bytea)$$, 'bytes \x01'),
	($$stream_append_batch('s', '{a,b}')$$, 'text b'),
	($$stream_append_batch('s'::text, '{c}')$$, 'text c'),
	($$stream_append_batch('s'::varchar, '{d}')$$, 'text d'),
	($$stream_append_batch(stream => 's', data => '{e}', key => 'k')$$, 'text e'),
	($$stream_append_batch('s', ARRAY['f'])$$, 'text f'),
	($$stream_append_batch('s', ARRAY['g']::varchar[])$$, 'text g'),
	($$stream_append_batch('s', ARRAY['[1,  2]']::json[])$$, 'text [1,  2]'),
	($$stream_append_batch('s', ARRAY['[1,  2]']::jsonb[])$$, 'text [1, 2]'),
	($$stream_append_batch('s', ARRAY['\x02']::bytea[])$$, 'bytes \x02'),
	($$stream_append_batch('s'::text, ARRAY['3']::json[])$$, 'text 3'),
	($$stream_append_batch('s'::varchar, ARRAY['4']::jsonb[])$$, 'text 4'),
	($$stream_append_batch('s'::text, ARRAY['\x05']::bytea[])$$, 'bytes \x05')) AS t (call, expected);

PREPARE untyped AS SELECT stream_append($1, $2);
PREPARE untyped_in_full AS SELECT stream_append($1, $2, $3, $4, $5);
PREPARE cast_to_jsonb AS SELECT stream_append($1, $2::jsonb);
PREPARE declared_bytea (text, bytea) AS SELECT stream_append($1, $2);
PREPARE declared_varchar (varchar, varchar, integer) AS SELECT stream_append($1, $2, $3);
PREPARE batch_untyped AS SELECT stream_append_batch($1, $2);
PREPARE batch_untyped_in_full AS SELECT stream_append_batch($1, $2, expected_seq => $3, key => $4);
PREPARE batch_varchar_name (varchar) AS SELECT stream_append_batch($1, $2);
PREPARE batch_cast_to_bytea AS SELECT stream_append_batch($1, $2::bytea[]);
PREPARE batch_declared_jsonb (text, jsonb[]) AS SELECT stream_append_batch($1, $2);

SELECT stores('EXECUTE ' || call, expected) FROM (VALUES
	($$untyped('s', '[1,  2]')$$, 'text [1,  2]'),
	($$untyped_in_full('s', '\x06', NULL, NULL, NULL)$$, 'text \x06'),
	($$cast_to_jsonb('s', '[1,  2]')$$, 'text [1, 2]'),
	($$declared_bytea('s', '\x07')$$, 'bytes \x07'),
	($$declared_varchar('s', 'h', NULL)$$, 'text h'),
	($$batch_untyped('s', '{i,j}')$$, 'text j'),
	($$batch_untyped_in_full('s', '{k}', NULL, 'k2')$$, 'text k'),
	($$batch_varchar_name('s', '{l}')$$, 'text l'),
	($$batch_cast_to_bytea('s', ARRAY['\x08'::bytea])$$, 'bytes \x08'),
	($$batch_declared_jsonb('s', ARRAY['[3,  4]'::jsonb])$$, 'text [3, 4]')) AS t (call, expected);

PREPARE read AS SELECT * FROM stream_read($1, $2, $3, $4, $5);
PREPARE read_many AS SELECT * FROM stream_read_many($1, $2, $3, $4, $5, $6);
PREPARE consume AS SELECT * FROM stream_consume($1, $2, $3, $4, $5);

SELECT is(parameter_types::text, expected, 'inferred parameter types of ' || name)
FROM pg_prepared_statements RIGHT JOIN (VALUES
	('untyped_in_full', '{text,text,bigint,text,bigint}'),
	('batch_untyped', '{text,text[]}'),
	('read', '{text,bigint,bigint,interval,bigint}'),
	('read_many', '{text[],bigint[],bigint,interval,boolean,bigint[]}'),
	('consume', '{text,text,bigint,interval,bigint}')) AS t (name, expected) USING (name);

SELECT raises($$stream_append('s', 1)$$, '42883', 'a number needs a cast');

SELECT * FROM finish();
