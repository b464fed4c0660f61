-- The paths whose instructions bench/instructions counts, a statement a line.
-- After "-- path TIMES UNITS TITLE", the next statement runs TIMES times, with :i
-- counting from 1, and the result is divided by TIMES and UNITS.  An earlier
-- commit stops at a "-- needs" line if it lacks that function.

CREATE TABLE payload AS SELECT repeat('x', 64) AS data
PREPARE append (text) AS SELECT stream_append($1, 'xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx')
PREPARE append_many (text[], text[]) AS SELECT count(*) FROM stream_append_many($1, array_fill(repeat('x', 64), '{250}'), keys => $2)
CREATE FUNCTION names(prefix text) RETURNS text[] RETURN ARRAY(SELECT prefix || n FROM generate_series(1, 250) n)
PREPARE read (bigint, bigint) AS SELECT count(*) FROM stream_read('long', $1, $2)
PREPARE consume AS SELECT count(*) FROM stream_consume('consumer', 'long', 1)
PREPARE work (text, bigint) AS SELECT stream_ack(claim) FROM stream_claim($1, $2) GROUP BY claim
SELECT stream_append_batch('long', array_fill(data, '{5000}')) FROM payload

-- path 500 1 An append that creates its stream
EXECUTE append ('s/:i')

-- The second append to a stream leaves it in the tail cache.
SELECT count(stream_append('s/' || n, data)) FROM payload, generate_series(1, 500) n
-- path 500 1 An append
EXECUTE append ('s/:i')

-- path 8 250 An element of stream_append_many
EXECUTE append_many (names('s/'), NULL)

-- path 8 250 The same with a key
EXECUTE append_many (names('s/'), names('key :i '))

-- path 500 1 A read of one entry
EXECUTE read (:i, 1)

-- path 4 1000 An entry of a long read
EXECUTE read (:i, 1000)

-- path 500 1 A consume of one entry
EXECUTE consume

SELECT stream_create_group('g', 'g/'), stream_create_group('h', 'h/'), stream_create_group('l', 'long')
SELECT stream_claim('g'), stream_claim('h')
-- path 500 1 An append that creates its stream under a group
EXECUTE append ('g/:i')

-- path 500 1 A claim and acknowledgement of a new stream's entry
EXECUTE work ('g', 1)

-- path 500 1 An append under a group
EXECUTE append ('g/:i')

-- path 500 1 A claim and acknowledgement of a known stream's entry
EXECUTE work ('g', 1)

SELECT count(stream_append('h/' || n, data)) FROM payload, generate_series(1, 2000) n
-- path 20 100 A stream of one entry, in a claim of a hundred
EXECUTE work ('h', 100)

-- path 20 100 An entry of one stream, in a claim of a hundred
EXECUTE work ('l', 100)

-- path 500 1 An empty claim
EXECUTE work ('g', 1)

-- needs stream_create_feed
SELECT stream_create_feed('f/')
CREATE FUNCTION parts() RETURNS text[] RETURN ARRAY(SELECT 'f/' || n || '/a' FROM generate_series(1, 250) n)
PREPARE read_feed (text, bigint, bigint) AS SELECT count(*) FROM stream_read_feed($1, $2, $3)
SELECT count(stream_append('f/' || n % 500 + 1 || '/a', data)) FROM payload, generate_series(1, 1000) n
SELECT count(stream_append('f/' || n || '/a', data)) FROM payload, generate_series(1, 500) n
-- path 500 1 An append under a feed
EXECUTE append ('f/:i/a')

-- path 500 1 An append beside a feed
EXECUTE append ('s/:i')

-- path 8 250 An element of stream_append_many under a feed
EXECUTE append_many (parts(), NULL)

-- path 500 1 A read of one entry of a part
EXECUTE read_feed ('f/:i/', 0, 1)

-- path 4 1000 An entry of a long read of a feed
EXECUTE read_feed ('f/', 0, 1000)
