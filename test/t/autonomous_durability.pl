# An autonomous append is as durable as its caller asks, whatever the server's default.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Autonomous;
use StreamsTest::Operations;
use Test::More;

my $node = start_node(
	'main',
	init => { allows_streaming => 1 },
	conf => "synchronous_commit = local\nautovacuum = off");
my ($db, $caller, $other) = map { session($node) } 1 .. 3;

sub append_at
{
	my ($level, $arguments) = @_;
	return "SET LOCAL synchronous_commit = $level;"
	  . " SELECT stream_append_autonomous($arguments)";
}

# The local disk.  Nothing else flushes while the WAL writer is stopped.
{
	my $wal_writer = $db->value(
		q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'});
	my $flushed = 'SELECT pg_current_wal_flush_lsn() >= $1';

	writer_pid($db);
	$db->wait_for(
		q{SELECT wait_event = 'WalWriterMain' FROM pg_stat_activity WHERE pid = $1},
		$wal_writer);
	kill STOP => $wal_writer;
	$caller->run(append_at('off', q{'wake', 'a', key => 'k'}));
	my $end = $db->value('SELECT pg_current_wal_insert_lsn()');
	is($db->value($flushed, $end), 'f', 'off does not wait for the disk');
	$caller->run(append_at('local', q{'wake', 'a', key => 'k'}));
	is($db->value($flushed, $end), 't', 'local does, also if it finds its key');
	kill CONT => $wal_writer;
}

create_database($node, 'doomed');
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
$db->run(q{ALTER SYSTEM SET synchronous_standby_names = 'standby'});
$node->reload;
$db->wait_for(q{SELECT sync_state = 'sync' FROM pg_stat_replication});

# Returns the writer's pid if it waits for the standby, and 0 if the call ends.
sub waiting_writer
{
	my ($session) = @_;

	return 0 + wait_until(
		'the call to end or wait',
		sub {
			return '0 but true' if $session->is_ready;
			return $db->value(
				q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'streams writer' AND wait_event = 'SyncRep'}
			);
		});
}

# A standby that receives, but does not replay
my $replica = session($standby);
$replica->run('SELECT pg_wal_replay_pause()');
$replica->wait_for(q{SELECT pg_get_wal_replay_pause_state() = 'paused'});
for my $level (qw(remote_write on))
{
	is($caller->sqlstate(append_at($level, "'s', '$level'")),
		'00000', "$level does not wait for replay");
}

# Commits start to wait once the checkpointer has seen the setting.
wait_until(
	'remote_apply to wait',
	sub {
		$caller->finish if $caller->is_busy;
		$caller->start(append_at('remote_apply', q{'s', 'applied', key => 'a'}));
		return waiting_writer($caller);
	});
$replica->run('SELECT pg_wal_replay_resume()');
$caller->finish;
is(payloads($replica, 's'), 'remote_write on applied', 'remote_apply does');
is($replica->sqlstate(q{SELECT stream_append_autonomous('s', 'x')}),
	'25006', 'a standby refuses');

# No standby
$standby->stop;
for my $level (qw(off local))
{
	is($caller->sqlstate(append_at($level, "'t', '$level', key => '$level'")),
		'00000', "$level needs no standby");
}
is($caller->sqlstate(append_at('on', q{'t', 'x', expected_seq => 0})),
	'ST002', 'nor does a refusal');

for my $level (qw(remote_write on remote_apply))
{
	$caller->start(append_at($level, q{'t', 'local', key => 'local'}));
	my $writer = waiting_writer($caller);
	ok($writer, "$level waits for it, also if it finds its key");
	$db->run('SELECT pg_cancel_backend($1)', $writer);
	is($caller->outcome->{state},
		'40003', 'and is not told of success if the writer is cancelled');
}

my $writer = in_one_batch(
	$db,
	[ $caller, append_at('on',    q{'t', 'strict'}) ],
	[ $other,  append_at('local', q{'t', 'lax'}) ]);
is(waiting_writer($caller), $writer, 'a batch waits if one caller asks');
is(payloads($db, 't'), 'off local', 'readers see nothing of it meanwhile');
$db->run('SELECT pg_terminate_backend($1)', $writer);
is($caller->outcome->{state}, '40003', 'the writer is terminated: no success');
is_deeply($other->finish, [ [4] ], 'but for one who needed no standby');

$caller->start(append_at('on', q{'t', 'cancelled'}));
waiting_writer($caller);
is(cancel($db, $caller), '57014', 'a cancel frees the caller');
$caller->start(append_at('on', q{'t', 'patient'}));
$caller->wait_asleep;
$other->start(append_at('on', q{'t', 'behind'}));
$other->wait_asleep;
$standby->start;
is_deeply([ map { $_->finish->[0][0] } $caller, $other ],
	[ 6, 7 ], 'the standby\'s return frees the writer');

# After a slow commit callers wake each other.
$replica = session($standby);
$replica->run('SELECT pg_wal_replay_pause()');
$replica->wait_for(q{SELECT pg_get_wal_replay_pause_state() = 'paused'});
in_one_batch($db, map { [ $_, append_at('remote_apply', q{'u', 'x'}) ] } $caller, $other);
waiting_writer($caller);
kill STOP => $caller->pid;
$replica->run('SELECT pg_wal_replay_resume()');
is(eval { $other->finish->[0][0] } // $@, 2, 'a stopped caller does not hold up another');
kill CONT => $caller->pid;
$caller->finish;
$standby->stop;

# DROP DATABASE and shutdown, while the writer waits
{
	my $doomed = session($node, dbname => 'doomed');

	$doomed->start(append_at('on', q{'s', 'x'}));
	waiting_writer($doomed);
	is($db->sqlstate('DROP DATABASE doomed WITH (FORCE)'),
		'00000', 'DROP DATABASE goes through');
	isnt($doomed->outcome->{state}, '00000', 'its caller hears of no success');
}

$caller->start(append_at('on', q{'t', 'last'}));
waiting_writer($caller);
ok($node->stop('fast', fail_ok => 1), 'a fast shutdown goes through');
isnt($caller->outcome->{state}, '00000', 'its caller hears of no success');

done_testing();
