# The writer is terminated in mid-batch, with its timer running.  The timer
# must not fire into a process that has given up its shared memory.

use strict;
use warnings;

use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use StreamsTest::Autonomous;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main');
my ($db, $caller) = map { session($node) } 1 .. 2;
my %states;

install_gate($db);
shut_gate($db);
for (1 .. 40)
{
	writer_pid($db);
	$caller->start(q{SELECT stream_append_autonomous('s', 'gate')});
	$db->run('SELECT pg_sleep(random() / 100), pg_terminate_backend($1)',
		wait_worker($db, 'writer', q{wait_event = 'PgSleep'}));
	$states{ $caller->outcome->{state} } = 1;
}

is_deeply([ keys %states ], ['40003'], 'each caller is told that the outcome is unknown');
unlike(slurp_file($node->logfile), qr/terminated by signal/, 'and the server stays up');

done_testing();
