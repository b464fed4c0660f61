# No user commit takes NOTIFY's cluster-wide lock.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($writer, $waiter, $plain) = map { session($node) } 1 .. 3;
my $listener = listener($node, [ 'streams', 'jobs' ]);

$writer->run(q{SELECT stream_append('doomed', 'x')});
$listener->heard;

my $release = stall_notifier($node);

$plain->start(q{NOTIFY unheard});
$plain->wait_blocked;

# Any wait for a lock now fails the call.
$writer->run(q{SET lock_timeout = '10s'});
for my $call (
	q{stream_append('single', 'x')},
	q{stream_append_batch('batch', '{x,y}')},
	q{stream_close('closed')},
	q{stream_delete('doomed')},
	q{stream_notify('jobs', 'ready')})
{
	is($writer->sqlstate("SELECT $call"),
		'00000', "$call commits while the lock is held");
}

start_load(
	$node,
	clients      => 8,
	transactions => 50,
	script       => q{SELECT stream_append('busy', 'x')})->finish;
is($writer->value(q{SELECT count(*) FROM stream_read('busy')}),
	400, 'so do concurrent writers');

$waiter->start(q{SELECT data FROM stream_read('direct', wait => '1 day')});
$waiter->wait_asleep;
$writer->run(q{SELECT stream_append('direct', 'hello')});
is_deeply($waiter->finish, [ ['hello'] ], 'a waiting read needs no notifier');

# The notifier has this stream in hand, and a reader could act on that
# announcement before a new entry commits.  So the entry needs its own.
$writer->run(q{SELECT stream_append('stall', 'again')});

ok(!$plain->is_ready, 'plain NOTIFY was stuck all that time');
is_deeply([ grep { $_->{payload} ne 'sentinel' } @{ $listener->notifications } ],
	[], 'and nothing was delivered');

$release->();
$plain->finish;

my %heard;
for my $notification (@{ $listener->heard })
{
	$heard{"$notification->{channel} $_"}++ for @{ $notification->{names} };
}
is_deeply(
	\%heard,
	{
		'jobs ready'    => 1,
		'streams stall' => 2,
		map { ("streams $_" => 1) } qw(single batch closed doomed busy direct)
	},
	'the wake-ups follow, merged into one per stream');

done_testing();
