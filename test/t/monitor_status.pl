# The view stream_status.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($admin, $listener) = map { session($node) } 1 .. 2;

sub status
{
	my ($columns) = @_;
	return $admin->text(
		"SELECT $columns FROM stream_status WHERE database = 'postgres'");
}

sub wait_for_status
{
	my ($condition) = @_;
	return wait_until($condition, sub { status($condition) eq 't' });
}

is( status(
		'worker_pid, pending, oldest_pending_age, ticks, notifications_sent,'
		  . ' overflows, last_error, last_error_at'),
	'|0||0|0|0||',
	'before the first write');

$listener->listen_to('first');
$admin->run(q{SELECT stream_append('first', 'x')});
my $sender = $listener->notifications_until('first')->[0]{pid};
is(status('worker_pid'), $sender, 'worker_pid is the sender');
is( $admin->text(
		'SELECT backend_type, datname FROM pg_stat_activity WHERE pid = $1',
		$sender),
	'streams notifier|postgres',
	'and a notifier in pg_stat_activity');

wait_for_status('pending = 0 AND ticks > 0');
is(status('oldest_pending_age, ticks, notifications_sent'),
	'|1|2', 'one tick sent on two channels');

my $release = stall_notifier($node);
my $stalled = $admin->value('SELECT clock_timestamp()');

$admin->run(q{SELECT stream_append($1, 'x')}, $_) for qw(one two one);
$admin->run(q{SELECT stream_notify('jobs', 'ready')});
is(status('pending, ticks'),
	'4|1', 'pending counts streams and messages, also those being sent');
is(status("oldest_pending_age >= statement_timestamp() - '$stalled'"),
	't', 'the age is that of the oldest');

$release->();
wait_for_status('pending = 0 AND ticks >= 3');
is( status(
		'oldest_pending_age, ticks, notifications_sent, overflows, last_error'),
	'|3|8|0|',
	'after the backlog has gone out');

subtest 'who sees which databases' => sub {
	$admin->run(
		q{CREATE ROLE keeper LOGIN; CREATE ROLE stranger LOGIN;
		CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats});
	create_database($node, 'owned', 'OWNER keeper');
	create_database($node, 'unused');

	my $seen_by = sub {
		return session($node, dbname => 'owned', user => $_[0])
		  ->value(
			q{SELECT string_agg(database, ' ' ORDER BY database)
			FROM stream_status});
	};
	is($seen_by->(undef),      'owned postgres', 'a superuser');
	is($seen_by->('monitor'),  'owned postgres', 'pg_read_all_stats');
	is($seen_by->('keeper'),   'owned',          "the database's owner");
	is($seen_by->('stranger'), undef,            'anyone else');
};

done_testing();
