# What a long transaction wrote, or kept from readers, gets the whole of its
# stream's ttl and idle_timeout once that transaction has ended.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $committer, $aborter) = map { session($node) } 1 .. 3;

my $CLOCK = '600 ms';

$db->run(q{SELECT stream_create(name) FROM unnest('{appended,touched,below,held,unaware}'::text[]) name});
$db->run(qq{SELECT stream_set_defaults('', ttl => '$CLOCK'), stream_set_defaults('idle', idle_timeout => '$CLOCK')});
$db->run(qq{SELECT stream_configure(name, ttl => '$CLOCK') FROM unnest('{appended,touched,below}'::text[]) name});

# The writer of "unaware" finds no ttl, and that of "held" rolls back.
$committer->run(
	q{BEGIN; SELECT stream_append(name, 'late') FROM unnest('{born,appended,below,unaware,idle}'::text[]) name;
	SELECT stream_create('born empty'), stream_touch('touched')});
$aborter->run(q{BEGIN; SELECT stream_append('held', 'rolled back')});
$db->run(
	qq{SELECT stream_append('below', 'behind'), stream_append('held', 'behind'),
		stream_configure('unaware', ttl => '$CLOCK'), stream_configure('held', ttl => '$CLOCK')});
retention_pass($db, $CLOCK);

my $ended = $db->value('SELECT now()');
$committer->run('COMMIT');
$aborter->run('ROLLBACK');

my %living = map { $_ => 1 } 'born', 'born empty', qw(appended touched below held unaware idle);
wait_until(
	'the streams to expire',
	sub {
		for my $stream (sort keys %living)
		{
			my ($alive, $waited) = @{
				$db->run(
					q{SELECT EXISTS (SELECT FROM stream_info($1) WHERE end_status IS NULL),
						clock_timestamp() - $2 >= $3},
					$stream, $ended, $CLOCK)->[0]
			};

			next if $alive eq 't';
			is($waited, 't', "\"$stream\" has its whole time after the transaction");
			delete $living{$stream};
		}
		return !%living;
	});
$db->wait_for('SELECT count(*) = 0 FROM stream_rechecks');

# Requests are counted in a database without retention, which would remove them.
$node->append_conf('postgresql.conf', worker_slots(0));
$node->restart;
$db = session($node);
$db->run(q{SELECT stream_set_defaults(''), stream_create('long', ttl => '1 hour'), stream_create('short', ttl => '1 s')});
$db->run(q{SELECT stream_append('short', 'fills the tail cache')});
my $before = $db->value('SELECT count(*) FROM stream_rechecks');

$db->run(q{SELECT stream_append('long', 'x'), stream_append('no clock', 'x'), pg_sleep(0.11)});
is($db->value('SELECT count(*) FROM stream_rechecks'), $before, 'a commit within a tenth of the ttl costs no row');
$db->run(q{SELECT stream_append('short', 'x'), pg_sleep(0.11)});
is($db->value('SELECT count(*) FROM stream_rechecks'), 1, 'a later one does, also with a cached tail');
is($db->sqlstate(q{SELECT stream_append('short', 'x'), pg_sleep(0.11); DROP EXTENSION streams}),
	'00000', 'and it can drop the extension');

done_testing();
