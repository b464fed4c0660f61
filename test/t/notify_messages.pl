# Delivery of stream_notify's messages.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($sender, $other, $listener) = map { session($node) } 1 .. 3;

$listener->listen_to(qw(one two end));

# Messages arrive in order, so all earlier ones come before this one.
sub delivered
{
	$other->run(q{SELECT stream_notify('end', '')});
	my $received = $listener->notifications_until('end');
	pop @$received;
	return $received;
}

sub summary
{
	return join ' ', map { "$_->{channel}:$_->{payload}" } @{ delivered() };
}

sub notify
{
	return 'SELECT ' . join ', ',
	  map { sprintf q{stream_notify('%s', '%s')}, split /:/ } @_;
}

# Messages of 1,000 bytes that start with their number.
sub notify_range
{
	my ($first, $last) = @_;
	return qq{SELECT count(stream_notify('one', rpad(i::text, 1000)))
		FROM generate_series($first, $last) i};
}

sub numbers
{
	return [ map { $_->{payload} =~ /^(\d+)/ } @{ delivered() } ];
}

sub overflows { return $other->value('SELECT overflows FROM stream_status'); }

subtest 'one message' => sub {
	$sender->run('BEGIN;' . notify('one:hello'));
	is(summary(), '', 'nothing before the commit');
	$sender->run('COMMIT');

	my ($message) = @{ delivered() };
	is($message->{payload}, 'hello', 'delivered after it');
	is( $message->{pid},
		$other->value('SELECT worker_pid FROM stream_status'),
		'by the notifier');

	my @payloads = ('', "two\nlines", "\xe2\x82\xac", 'x' x 7999);
	$sender->run(q{SELECT stream_notify('one', $1)}, $_) for @payloads;
	is_deeply([ map { $_->{payload} } @{ delivered() } ],
		\@payloads, 'payloads arrive as they were sent');
};

subtest 'rollbacks' => sub {
	$sender->run(join ';', 'BEGIN', notify('one:lost'), 'ROLLBACK');
	is(summary(), '', 'of a transaction');

	$sender->run(
		join ';',
		'BEGIN',       notify('one:a', 'one:b'),
		'SAVEPOINT s', notify('one:lost', 'one:a'),
		'SAVEPOINT t', notify('one:nested'),
		'RELEASE t',   'ROLLBACK TO s',
		notify('one:c'), 'SAVEPOINT u',
		notify('one:d'), 'RELEASE u',
		'COMMIT');
	is(summary(), 'one:a one:b one:c one:d',
		'of a savepoint, whose repeat of a message does not displace it');
};

subtest 'order' => sub {
	($sender, $other)[ $_ % 2 ]->run(notify("one:$_")) for 1 .. 500;
	is_deeply(numbers(), [ 1 .. 500 ], 'of transactions that do not overlap');

	$sender->run('BEGIN;' . notify('one:early'));
	$other->run(notify('one:late'));
	$sender->run('COMMIT');
	is(summary(), 'one:late one:early', 'is that of the commits');
};

subtest 'folding' => sub {
	$sender->run(notify(qw(one:on one:off two:on one:on)));
	is(summary(), 'one:off two:on one:on', 'into the last, in a transaction');

	my $release = stall_notifier($node);
	$sender->run(notify($_)) for qw(one:on one:off two:on one:on);
	$release->();
	is(summary(), 'one:off two:on one:on', 'and across those of one tick');

	$sender->run(notify('one:on'));
	is(summary(), 'one:on', 'but not across ticks');
};

subtest 'space is given back' => sub {
	$sender->run(notify_range(1, 1500)), delivered() for 1 .. 4;
	is(overflows(), 0, 'after delivery');

	# The plain NOTIFY fails the commit after the space was reserved.
	my $release = hold_notify_lock($node);
	my @states  = map {
		$sender->sqlstate(
			'SET LOCAL lock_timeout = 10; NOTIFY two;' . notify_range(1, 1500))
	} 1 .. 4;
	$release->();
	is("@states", '55P03 55P03 55P03 55P03', 'some commits fail late');

	$sender->run(notify_range(2001, 3500));
	is_deeply(numbers(), [ 2001 .. 3500 ], 'they deliver nothing');
	is(overflows(), 0, 'and keep no space');
};

subtest 'a transaction too large for the queue' => sub {
	$sender->run(notify_range(1, 5000));

	my $received = delivered();
	is_deeply([ map { $_->{payload} =~ /^(\d+)/ } @$received ],
		[ 1 .. 5000 ], 'loses nothing');
	is($received->[0]{pid}, $sender->pid, 'by falling back to NOTIFY');
	is(overflows(),         1,            'which is counted');

	$sender->run(
		join ';',        'BEGIN',
		notify('one:1'), 'SAVEPOINT s',
		notify_range(10, 5000), 'ROLLBACK TO s',
		notify('one:2'), 'COMMIT');
	is_deeply(numbers(), [ 1, 2 ], 'savepoints hold at that size too');
};

subtest 'a full queue' => sub {
	my $before  = overflows();
	my $release = stall_notifier($node);
	my $sent    = 0;

	# Commits go through until one falls back, and meets the lock.
	until ($sender->is_busy)
	{
		$sender->start(notify_range($sent + 1, $sent + 500));
		$sent += 500;
		wait_until(
			'the commit to end or block',
			sub {
				return $sender->finish if $sender->is_ready;
				return $other->value(
					'SELECT count(*) FROM pg_locks WHERE pid = $1 AND NOT granted',
					$sender->pid);
			});
		die 'the queue has no bound' if $sent > 20_000;
	}
	cmp_ok($sent, '>', 1500, 'takes megabytes without the lock');

	$release->();
	$sender->finish;
	is_deeply([ sort { $a <=> $b } @{ numbers() } ],
		[ 1 .. $sent ], 'then falls back, and loses nothing');
	is(overflows(), $before + 1, 'which is counted');
};

done_testing();
