# What stands in the way of an autonomous append is its caller's to wait for.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Autonomous;
use Test::More;

my $node = start_node('main',
	conf => "deadlock_timeout = 100ms\nmax_prepared_transactions = 1");
my ($db, $caller, $holder, $other, $vacuum) = map { session($node) } 1 .. 5;

sub append { return "SELECT stream_append_autonomous($_[0])"; }

sub others_go_on
{
	my ($name) = @_;
	return is($other->sqlstate(append(q{'other', 'x'})),
		'00000', "$name: other callers go on");
}

$db->run(
	q{SELECT stream_append(name, 'a')
	FROM unnest('{closed, reopened, deleted, keyed, counted, s}'::text[]) AS name});

# What another transaction has done, how it ends, the call, and its answer
for my $case (
	[ q{stream_append('new', 'a')}, 'COMMIT', q{'new', 'b'}, 2 ],
	[ q{stream_append('unborn', 'a')}, 'ROLLBACK', q{'unborn', 'b'}, 1 ],
	[ q{stream_close('closed')},   'COMMIT',   q{'closed', 'b'},   'ST001' ],
	[ q{stream_close('reopened')}, 'ROLLBACK', q{'reopened', 'b'}, 2 ],
	[ q{stream_delete('deleted')}, 'COMMIT',   q{'deleted', 'b'},  1 ],
	[
		q{stream_append('keyed', 'b', key => 'k')}, 'COMMIT',
		q{'keyed', 'b', key => 'k'},                2
	],
	[
		q{stream_append('counted', 'b')},     'COMMIT',
		q{'counted', 'c', expected_seq => 1}, 'ST002'
	])
{
	my ($work, $end, $arguments, $expected) = @$case;

	$holder->run("BEGIN; SELECT $work");
	$caller->start(append($arguments));
	$caller->wait_blocked;
	others_go_on($work);
	$holder->run($end);
	my $outcome = $caller->outcome;
	is($outcome->{rows}[0][0] // $outcome->{state},
		$expected, "$work: the caller has waited for the $end");
}

# The caller's timeouts
for my $obstacle (q{SELECT stream_close('s')}, 'LOCK stream_entries')
{
	$holder->run("BEGIN; $obstacle");
	is( $caller->sqlstate(
			q{SET LOCAL lock_timeout = '20ms';} . append(q{'s', 'late'})),
		'55P03',
		"$obstacle: lock_timeout applies");
	is( $caller->sqlstate(
			q{SET LOCAL statement_timeout = '50ms';} . append(q{'s', 'late'})),
		'57014',
		"$obstacle: statement_timeout applies");
	$holder->run('ROLLBACK');
}
is(payloads($db, 's'), 'a', 'a call that gave up waiting has written nothing');

# A deadlock through an autonomous append
$holder->run(q{SET deadlock_timeout = '1h'});
$holder->run(q{BEGIN; SELECT stream_create('theirs')});
$caller->run(q{BEGIN; SELECT stream_create('ours')});
$holder->start(append(q{'ours', 'x'}));
$holder->wait_blocked;
is($caller->sqlstate(append(q{'theirs', 'x'})), '40P01', 'a deadlock is found');
is_deeply($holder->finish, [ [1] ], 'and the other side goes on');
$_->run('ROLLBACK') for $caller, $holder;

# VACUUM FULL, queued behind the caller or behind someone else
for my $table (qw(stream_entries stream_catalog))
{
	$holder->run("BEGIN; LOCK $table IN ACCESS SHARE MODE");
	$vacuum->start("VACUUM FULL $table");
	$vacuum->wait_blocked;
	$caller->start(append("'$table', 'waited'"));
	$caller->wait_blocked;
	is($holder->sqlstate(append("'$table', 'refused'")),
		'55006', "VACUUM FULL $table waits for the caller");
	$holder->run('ROLLBACK');
	$_->finish for $vacuum, $caller;
	is(payloads($db, $table), 'waited', 'a caller without the lock just waits');
}

# The same at one remove.  The deadlock detector would let the caller, but not
# the writer, pass the queue.
$caller->run('BEGIN; SELECT pg_advisory_xact_lock(7)');
$holder->start(
	'LOCK stream_entries IN ACCESS SHARE MODE; SELECT pg_advisory_xact_lock(7)');
$holder->wait_blocked;
$vacuum->start('VACUUM FULL stream_entries');
$vacuum->wait_blocked;
is($caller->sqlstate(append(q{'s', 'x'})),
	'55006', 'VACUUM FULL waits for someone who waits for the caller');
$caller->run('ROLLBACK');
$_->finish for $holder, $vacuum;

$caller->run('BEGIN; LOCK stream_entries IN ACCESS SHARE MODE');
$holder->run('BEGIN; LOCK stream_entries IN SHARE MODE');
$caller->start(append(q{'s', 'b'}));
$caller->wait_blocked;
$holder->run('COMMIT');
is_deeply($caller->finish, [ [2] ], 'a lock that nobody waits for is no error');
$caller->run('COMMIT');

# A lock that only Postgres asks for, and the append lock of one who is stuck on it
{
	my $large =
	  q{(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) AS n)};
	my $toast_index = $db->value(
		q{SELECT indexrelid::regclass FROM pg_index JOIN pg_class ON indrelid = reltoastrelid
		WHERE oid = 'stream_entries'::regclass});

	$holder->run("BEGIN; REINDEX INDEX $toast_index");
	in_one_batch(
		$db,
		[ $other,  append(q{'other', 'beside'}) ],
		[ $caller, append("'large', $large") ]);
	is($other->outcome->{state},
		'00000', 'a TOAST index is locked: the rest of the batch commits');
	$caller->wait_blocked;
	$holder->run('COMMIT');
	is_deeply($caller->finish, [ [1] ], 'and the large payload follows');

	# This caller is stopped while the writer waits, so it cannot look the lock up.
	$caller->run("BEGIN; REINDEX INDEX $toast_index");
	my $writer = writer_pid($db);
	kill STOP => $writer;
	$caller->start(append("'large', $large"));
	$db->wait_for(
		q{SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $1},
		$caller->pid);
	kill STOP => $caller->pid;
	kill CONT => $writer;
	others_go_on('a stopped caller holds the lock');
	kill CONT => $caller->pid;
	is($caller->outcome->{state}, '55006', 'which finds that out when it asks again');
	$caller->run('ROLLBACK');

	$holder->run("BEGIN; REINDEX INDEX $toast_index");
	$vacuum->start("SELECT stream_append('large', $large)");
	$vacuum->wait_blocked;
	my @queued = ($caller, session($node));
	in_one_batch($db, map { [ $_, append(q{'large', 'small'}) ] } @queued);
	$_->wait_blocked for @queued;
	others_go_on('a stuck append lock');
	$holder->run('COMMIT');
	$vacuum->finish;
	is_deeply([ sort map { $_->finish->[0][0] } @queued ],
		[ 3, 4 ], 'its callers have queued for it');
}

$db->run('CREATE DATABASE fresh');
is( session($node, dbname => 'fresh')
	  ->sqlstate('CREATE EXTENSION streams;' . append(q{'s', 'x'})),
	'55006',
	'the caller has created the extension');

# Readers
{
	my $reader = listen_reader($node, 'progress');

	$other->start(q{SELECT data FROM stream_read('progress', wait => '1 hour')});
	$other->wait_asleep;
	$caller->run('BEGIN;' . append(q{'progress', 'half'}));
	is_deeply($other->finish, [ ['half'] ],
		'a waiting read gets the entry while the transaction is open');
	is(scalar @{ $reader->until_entries(1) }, 1, 'so does a listener');

	$caller->notices;
	$caller->run(
		q{SELECT stream_consume('c', 'progress'), stream_append('s', 'elsewhere');
		SAVEPOINT p; SELECT stream_append('progress', 'undone'); ROLLBACK TO p;}
		  . append(q{'progress', 'more'}));
	is_deeply($caller->notices, [], 'no warning without an open entry there');

	$caller->run(q{SELECT stream_append('progress', 'open');}
		  . append(q{'progress', 'held'}));
	like(
		"@{ $caller->notices }",
		qr/^WARNING: +readers of stream "progress" will not get/,
		'a warning with one');
	is(payloads($db, 'progress'), 'half more', 'which is true');
	$caller->run('ROLLBACK');
	is(payloads($db, 'progress'), 'half more held', 'until the rollback');

	$caller->run(
		q{BEGIN; SELECT stream_append('progress', 'open'); SAVEPOINT a;
		  SELECT stream_delete('progress'), stream_append('progress', 'anew'); ROLLBACK TO a;}
		  . append(q{'progress', 'held'}));
	like("@{ $caller->notices }", qr/will not get/, 'also after a successor of the stream was rolled back');
	$caller->run('ROLLBACK');
}

is( $caller->sqlstate(
		'BEGIN;'
		  . append(q{'s', 'x'})
		  . q{; PREPARE TRANSACTION 'p'}),
	'00000',
	'the caller\'s transaction can be prepared');
$caller->run(q{ROLLBACK PREPARED 'p'});

done_testing();
