# A trim can free a key between an append's finding it and comparing the data.
# No lock can hold the append at that point, so the two race many times.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($db, $trimmer) = map { session($node) } 1 .. 2;

$db->run(
	q{SELECT stream_create('s');
	CREATE TABLE outcomes (outcome text);

	CREATE PROCEDURE use_and_free_key() LANGUAGE plpgsql AS $$
	DECLARE
		deadline timestamptz := clock_timestamp() + '1 minute';
		used bigint;
	BEGIN
		WHILE clock_timestamp() < deadline AND NOT EXISTS (SELECT FROM outcomes) LOOP
			used := stream_append('s', 'first', key => 'k');
			COMMIT;
			PERFORM stream_trim('s', used + 1);
			COMMIT;
		END LOOP;
	END $$;

	-- Rolls back, so the key never has this data when it is called.
	CREATE FUNCTION append_other_data() RETURNS text LANGUAGE plpgsql AS $$
	DECLARE
		returned bigint;
		written boolean;
	BEGIN
		returned := stream_append('s', 'other', key => 'k');
		written := EXISTS (SELECT FROM stream_entries
			WHERE stream_id = 1 AND seq = returned AND data = 'other');
		RAISE SQLSTATE 'TEST0';
	EXCEPTION
		WHEN SQLSTATE 'ST005' THEN RETURN 'refused';
		WHEN SQLSTATE 'TEST0' THEN RETURN CASE WHEN written THEN 'written' ELSE 'lost' END;
	END $$;

	-- Goes on until it has seen the key freed that many times or, on a slow
	-- machine, once.
	CREATE PROCEDURE race(times integer) LANGUAGE plpgsql AS $$
	DECLARE
		deadline timestamptz := clock_timestamp() + '3 s';
		seen text[] := '{}';
		outcome text;
		previous text;
	BEGIN
		WHILE cardinality(seen) < 2 * times
			AND clock_timestamp() < deadline + CASE WHEN cardinality(seen) < 2 THEN interval '50 s' ELSE '0' END
		LOOP
			outcome := append_other_data();
			IF outcome IS DISTINCT FROM previous THEN
				seen := seen || outcome;
			END IF;
			previous := outcome;
			COMMIT;
		END LOOP;
		INSERT INTO outcomes SELECT unnest(seen);
	END $$});

$trimmer->start('CALL use_and_free_key()');
$db->run('CALL race(200)');
$trimmer->finish;

note $db->text('SELECT outcome, count(*) FROM outcomes GROUP BY 1');
is_deeply(
	$db->column('SELECT DISTINCT outcome FROM outcomes ORDER BY 1'),
	[qw(refused written)],
	'other data is refused or written, never taken for a retry');

done_testing();
