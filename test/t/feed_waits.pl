# Whatever gives a prefix something to read wakes its waiters, and is announced.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $writer, $waiter) = map { session($node) } 1 .. 3;
my $listener = listener($node, ['streams']);

$db->run(q{SELECT stream_create_feed('u/', keep => '0'), stream_create_feed('v/', keep => '0')});

sub head { return $db->value(q{SELECT stream_feed_head('u/')}); }

# Only a wake-up ends this wait before the test's deadline.
sub start_waiting
{
	my ($prefixes, $after, $consumer) = @_;

	$waiter->start(q{CALL stream_wait_feed($1, $2, '1 hour', $3)},
		$prefixes, defined $after ? [ ($after) x @$prefixes ] : undef, $consumer);
	$waiter->wait_asleep;
	return;
}

sub ready { return join ' ', @{ $waiter->finish->[0][0] }; }

sub announced_all
{
	return wait_until('an empty payload', sub { scalar grep { $_->{payload} eq '' } @{ $listener->wait_notifications } });
}

# Commits
start_waiting([qw(u/ u/1/ u/1/a u/1/b u/1 u/2/ u/2)], head());
is($db->text('SELECT backend_xmin, backend_xid FROM pg_stat_activity WHERE pid = $1', $waiter->pid),
	'|', 'a waiter holds no snapshot');
is($db->value('SELECT count(*) FROM pg_locks WHERE pid = $1 AND relation IS NOT NULL', $waiter->pid), 0, 'and no table');
$db->run(q{SELECT stream_append('u/1/a', 'x')});
is(ready(), 'u/ u/1/ u/1/a u/1', 'a commit wakes the prefixes of its stream');

start_waiting([ 'v/', map { "u/$_/" } 1 .. 5000 ], head());
$db->run(q{SELECT stream_append('u/4999/a', 'x')});
is(ready(), 'u/4999/', 'one of thousands, in two feeds');

start_waiting(['u/1/'], head());
$db->run(q{SELECT stream_delete('u/1/a')});
is(ready(), 'u/1/', 'a delete wakes too');
is_deeply($waiter->value(q{CALL stream_wait_feed('{v/}', timeout => '10 ms')}), [], 'at the timeout nothing is ready');
$db->wait_for(q{SELECT count(*) = 0 FROM stream_feed_links WHERE stream = 'u/1/a'});

# The end of an open entry in another stream
for my $ending ('COMMIT', 'ROLLBACK', 'ROLLBACK TO p')
{
	my $after = head();

	$writer->run(q{BEGIN; SAVEPOINT p; SELECT stream_append('u/1/slow', 'x')});
	$db->run(q{SELECT stream_append('u/1/fast', 'x')});
	$listener->heard;
	start_waiting(['u/1/'], $after);
	$writer->run($ending);
	is(ready(), 'u/1/', "$ending frees the reader of a sibling stream");
	is($listener->announced, 'u/1/slow', 'and is announced');
	$writer->run('COMMIT') if $ending =~ /TO/;
}

$listener->heard;
$writer->run(q{BEGIN; SELECT count(stream_append('u/wide/' || n, '')) FROM generate_series(1, 4200) n});
my $release = stall_notifier($node);
$writer->run('ROLLBACK');
$release->();
ok(announced_all(), 'a rollback whose names find no room announces all prefixes');

# Consumers
$db->run(q{SELECT stream_seek_feed('c', 'u/1/', stream_feed_head('u/'))});
start_waiting(['u/1/'], undef, 'c');
$db->run(q{SELECT stream_seek_feed('c', 'u/1/', NULL)});
is(ready(), 'u/1/', 'a seek wakes the consumer');
$writer->run(q{BEGIN; SELECT count(*) FROM stream_claim_feed('c', 'u/1/')});
start_waiting(['u/1/'], undef, 'c');
$writer->run('ROLLBACK');
is(ready(), 'u/1/', 'and so does the end of another\'s claim');
$db->run(q{SELECT stream_drop_feed_consumer('c', 'u/1/')});

# The horizon
start_waiting(['u/quiet/'], head());
$db->run(q{SELECT stream_append('u/2/a', 'x'), stream_trim('u/2/a', 2)});
is(ready(), 'u/quiet/', 'a prefix becomes ready when its cursor gets too old');

# Sweeps begin with each feed in turn.
for my $turn (1 .. 2)
{
	$db->run(q{SELECT stream_append('v/a', 'x'), stream_append('u/2/a', 'x')});
	start_waiting(['u/quiet/'], head());
	$db->run(q{SELECT stream_append('u/2/a', 'x'), stream_trim('u/2/a', 99), stream_trim('v/a', 99)});
	is(ready(), 'u/quiet/', "also if one transaction sweeps another feed less far, $turn");
}
$db->wait_for(q{SELECT count(*) = 0 FROM stream_feed_links WHERE stream = 'v/a'});

# Dropping
my $before = head();
$writer->run(q{BEGIN; SELECT stream_drop_feed('u/'), stream_create_feed('u/')});
$db->run(q{SELECT stream_append('u/3/a', 'x')});
$listener->heard;
start_waiting(['u/3/'], $before);
$writer->run('ROLLBACK');
is(ready(), 'u/3/', 'the rollback of a replacement frees the readers');
ok(announced_all(), 'and announces all prefixes');

start_waiting(['u/none/'], 0);
$db->run(q{SELECT stream_drop_feed('u/'), stream_create_feed('u')});
is($waiter->outcome->{state}, '42704', 'a waiter learns that its feed was replaced');
start_waiting(['u/none/'], 0);
$listener->heard;
$db->run(q{SELECT stream_drop_feed('u')});
is($waiter->outcome->{state}, '42704', 'or dropped');
ok(announced_all(), 'and so does a listener');

$writer->run(q{BEGIN; SELECT stream_create_feed('w/')});
$listener->heard;
$writer->run('SAVEPOINT p; ROLLBACK TO p');
$db->run(q{SELECT stream_append('probe', 'x')});
is(scalar(grep { $_->{payload} eq '' } @{ $listener->notifications_until('streams', 'probe') }),
	0, 'a later savepoint\'s rollback announces nothing');
$writer->run('ROLLBACK');

# Callers that go away
$db->run(q{CREATE ROLE visitor; SELECT stream_grant('visitor', 'read', 'v/')});
$waiter->run('SET ROLE visitor');
start_waiting(['v/'], 0);
$db->run(q{SELECT stream_revoke('visitor', 'read', 'v/')});
is($waiter->outcome->{state}, '42501', 'a revoke ends a wait');
$waiter->run('RESET ROLE');
start_waiting(['v/'], 0);
$waiter->disconnect;
$db->wait_for('SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $waiter->pid);
is(status($db)->{last_error}, undef, 'a dead client\'s wait ends, and no worker has failed');

done_testing();
