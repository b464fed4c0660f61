# A retry that races with the rollback of its first attempt takes over that
# attempt's seq.  It must not find the key free and still append behind it.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my $db   = session($node);

# Everyone appends the same keys in order, and rolls most attempts back.
$db->run(
	q{CREATE PROCEDURE attempt(keys int) LANGUAGE plpgsql AS $$
	DECLARE
		n int := 1;
	BEGIN
		WHILE n <= keys LOOP
			PERFORM stream_append('s', 'x', key => n::text);
			IF random() < 0.8 THEN
				ROLLBACK;
			ELSE
				COMMIT;
				n := n + 1;
			END IF;
		END LOOP;
	END $$});
$db->run(q{SELECT stream_create('s')});

my @writers = map { session($node) } 1 .. 4;
$_->start('CALL attempt(5000)') for @writers;
$_->finish                      for @writers;

is_deeply($db->run('SELECT count(*), max(seq) FROM stream_entries'),
	[ [ 5000, 5000 ] ], 'each key has one entry, and there is no hole');

# A wide transaction is long aborted before it has had the last of its streams
# forget their cached ends.  The retry comes in between.
{
	my ($first, $retry) = map { session($node) } 1 .. 2;

	$retry->run(q{SELECT stream_append('wide', 'a')});
	$first->run(
		q{BEGIN;
		SELECT count(stream_append('before' || i, 'x')) FROM generate_series(1, 20000) i;
		SELECT stream_append('wide', 'b', key => 'k')});
	my $xid = $first->value('SELECT pg_current_xact_id()');
	$retry->start(
		qq{DO \$\$ BEGIN
			WHILE pg_xact_status('$xid') <> 'aborted' LOOP END LOOP;
			PERFORM stream_append('wide', 'b', key => 'k');
		END \$\$});
	$first->run('SELECT pg_sleep(0.05); ROLLBACK');
	$retry->finish;
	is($retry->text(q{SELECT seq FROM stream_read('wide')}),
		"1\n2", 'nor does one that overtakes the end of the rollback');
}

done_testing();
