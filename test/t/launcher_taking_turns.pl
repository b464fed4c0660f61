# More databases are busy than there are worker slots, and stay so.

use strict;
use warnings;

use List::Util qw(sum);
use StreamsTest;
use StreamsTest::Operations;
use Test::More;
use Time::HiRes qw(time);

my $node = start_node('main', conf => worker_slots(2));
my $db   = session($node);

create_database($node, $_, 'STRATEGY FILE_COPY') for qw(second third);
my @sessions = map { session($node, dbname => $_) } qw(postgres second third);
$_->listen_to('busy') for @sessions;

my @notifiers = map { {} } @sessions;

sub append_everywhere
{
	for my $i (0 .. $#sessions)
	{
		$sessions[$i]->run(q{SELECT stream_append('busy', 'x')});
		$notifiers[$i]{ $_->{pid} } = 1 for @{ $sessions[$i]->notifications };
	}
	return;
}

sub starts
{
	return sum map { scalar keys %$_ } @notifiers;
}

# Without a pause, so that a database is always waiting.  The shortage is reported
# once the burst is used up, which takes more turns the slower they come.
my $started = time;
wait_until(
	'many turns',
	sub {
		append_everywhere();
		return starts() >= 70 && $node->log_contains(qr/Raise max_worker_processes/);
	},
	sub { });
cmp_ok(
	starts(), '<=',
	40 + 25 * (time - $started),
	'beyond a burst, at most 25 workers are started a second');
is(scalar(grep { keys %$_ >= 5 } @notifiers), 3, 'each database gets its turns');

like(
	$db->value('SELECT max(last_error) FROM stream_status'),
	qr/max_worker_processes/,
	'stream_status names the setting to raise');
my @hints =
  PostgreSQL::Test::Utils::slurp_file($node->logfile) =~
  /Raise max_worker_processes/g;
is(scalar @hints, 1, 'so does the log, once');

$db->wait_for('SELECT sum(pending) = 0 FROM stream_status');

done_testing();
