# Every kind of change that makes a stream ready ends a stream_wait, on a standby too.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', init => { allows_streaming => 1 }, conf => 'autovacuum = off');
$node->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'backup', has_streaming => 1);
$standby->start;

my ($db,       $waiter)  = map { session($node) } 1 .. 2;
my ($observer, $replica) = map { session($standby) } 1 .. 2;
my %waiters = (primary => $waiter, standby => $replica);

sub catch_up
{
	return $observer->wait_for('SELECT pg_last_wal_replay_lsn() >= $1',
		$db->value('SELECT pg_current_wal_flush_lsn()'));
}

# Both wait behind entry 1 of "s", which consumer "c" has taken.
sub start_waiting
{
	my ($arguments) = @_;

	$db->run(q{SELECT stream_delete('s'); SELECT stream_append('s', 'x'), stream_seek('c', 's', 1)});
	catch_up();
	$_->start("CALL stream_wait('{quiet,s,s}', $arguments, timeout => '1 hour')") for values %waiters;
	$_->wait_asleep for values %waiters;
	return;
}

sub ready { return "@{ $_[0]->finish->[0][0] }"; }

my ($CURSORS, $CONSUMER) = (q{'{0,1,1}'}, q{consumer => 'c'});
for (
	[ $CURSORS,  q{SELECT stream_append_many('{s}', '{x}')} ],
	[ $CURSORS,  q{SELECT stream_append_autonomous('s', 'x')} ],
	[ $CURSORS,  q{SELECT stream_close('s')} ],
	[ $CURSORS,  q{SELECT stream_delete('s')} ],
	[ $CURSORS,  q{SELECT stream_delete('s'), stream_append('s', 'x')} ],
	[ $CURSORS,  q{SELECT stream_append('s', 'x'), stream_trim('s', 3)} ],
	[ $CURSORS,  'VACUUM FULL stream_entries, stream_catalog', q{SELECT stream_append('s', 'x')} ],

	# A standby takes a missing id for one that is still to come, unless it knows a higher.
	[ $CURSORS, q{SELECT stream_create('newer')}, 'TRUNCATE stream_catalog, stream_entries, stream_checkpoints' ],
	[ $CONSUMER, q{SELECT stream_close_autonomous('s')} ],
	[ $CONSUMER, q{SELECT stream_seek('c', 's', 0)} ],
	[ $CONSUMER, q{SELECT stream_drop_consumer('c', 's')} ])
{
	my ($arguments, @changes) = @$_;

	start_waiting($arguments);
	$db->run($_) for @changes;
	is(ready($waiters{$_}), 's s', "$_: @changes") for sort keys %waiters;
}

$db->run(q{CREATE ROLE readers; CREATE ROLE web IN ROLE readers; SELECT stream_grant('readers', 'read')});
catch_up();
$_->run('SET ROLE web') for values %waiters;
start_waiting($CURSORS);
$db->run('REVOKE readers FROM web');
is($waiters{$_}->outcome->{state}, '42501', "$_: the loss of a role") for sort keys %waiters;
$_->run('RESET ROLE') for values %waiters;

$db->run(q{SELECT stream_append_batch('cut', '{a,b,c,d}'), stream_trim('cut', 4)});
catch_up();
is( $replica->text(
		q{SELECT stream_head('cut'), stream_cursor_at('cut', '-infinity'), seq FROM stream_read_last('cut')}),
	'4|3|4',
	'positions on a standby follow a trim');

# It polls 50 times.  The primary's own records cause a look now and then.
{
	my $scans = q{SELECT pg_stat_get_xact_numscans('stream_catalog_name'::regclass)};

	$replica->run('BEGIN');
	my $before = $replica->value($scans);
	$replica->run(q{SELECT stream_read_many('{quiet}', wait => '500 ms')});
	cmp_ok($replica->value($scans) - $before,
		'<', 10, 'a waiter on a standby looks at no stream while nothing is replayed');
	$replica->run('COMMIT');
}

$replica->start(q{CALL stream_wait('{promoted}', timeout => '1 hour')});
$replica->wait_asleep;
$standby->promote;
$observer->run(q{SELECT stream_append_autonomous('promoted', 'x')});
is(ready($replica), 'promoted', 'a wait goes on across a promotion');

done_testing();
