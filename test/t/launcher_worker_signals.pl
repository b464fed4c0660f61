# Each worker is cancelled and terminated, idle and in the middle of its work.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my $db   = session($node);

my @SIGNALS = qw(cancel terminate);

sub signal
{
	my ($how, $pid) = @_;
	return $db->value("SELECT pg_${how}_backend(\$1)", $pid);
}

# Idle
for my $kind (qw(notifier launcher))
{
	for my $how (@SIGNALS)
	{
		my $reader = listen_reader($node, "$kind $how");

		$db->run(q{SELECT stream_append($1, 'before')}, "$kind $how");
		$reader->until_entries(1);
		signal($how, wait_worker($db, $kind));
		$db->run(q{SELECT stream_append($1, 'after')}, "$kind $how");
		is($reader->until_entries(2)->[1][1],
			'after', "$how an idle $kind: the next append is announced");
		retention_pass($db);
	}
}

my $traffic = start_traffic($node);

# The notifier has taken a batch, and waits to commit it.
for my $how (@SIGNALS)
{
	my $release = hold_notify_lock($node);
	my $pid     = wait_worker($db, 'notifier', q{wait_event = 'object'});
	my $start   = $db->value('SELECT now()');

	signal($how, $pid);
	wait_worker($db, 'notifier',
		"pid IN (SELECT pid FROM pg_locks WHERE waitstart > '$start')");
	$traffic->advance;
	cmp_ok(status($db)->{pending}, '>', 0, "$how: the batch is still pending");
	like(status($db)->{last_error}, qr/cancel/, 'stream_status has the cause')
	  if $how eq 'cancel';
	$release->();
	$traffic->wait_delivered;
}

# The launcher is gone when a notifier is needed.
{
	my $launcher = wait_worker($db, 'launcher');

	$db->run(
		q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE backend_type LIKE 'streams %'});
	$traffic->advance;
	$traffic->wait_delivered;
	isnt(wait_worker($db, 'launcher'), $launcher, 'the launcher is replaced');
}

# A lock on the TOAST table stops retention at the one large entry of a backlog.
sub signal_retention_at
{
	my ($how, $seq) = @_;
	my $stream     = "$how retention at $seq";
	my $locker     = session($node);
	my $is_blocked = q{wait_event_type = 'Lock'};

	$db->run(
		q{SELECT stream_append_batch($1, array_agg(CASE n WHEN $2 THEN large ELSE 'x' END ORDER BY n))
		FROM generate_series(1, 20000) n,
			(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 1000) i) AS payload (large)},
		$stream, $seq);
	my $toast = $db->value(q{SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'stream_entries'});
	$locker->run("BEGIN; REINDEX TABLE $toast");
	$db->run('SELECT stream_configure($1, max_entries => 2)', $stream);
	wait_worker($db, 'retention', $is_blocked);

	# Ticks do not wait for it.
	$traffic->advance;
	$traffic->wait_delivered;

	wait_until(
		'retention to be signalled',
		sub { signal($how, wait_worker($db, 'retention', $is_blocked)) eq 't' }
	);
	is( $db->value(
			q{SELECT count(*) = 20000 - min(trimmed_seq) AND min(seq) = min(trimmed_seq) + 1
			FROM stream_catalog JOIN stream_entries ON stream_id = id WHERE name = $1},
			$stream),
		't',
		"$stream: what it has not trimmed is whole");
	$locker->run('COMMIT');
	wait_first_seq($db, $stream, 19_999);
	is(kept($db, $stream), '19999 20000', "$stream: the work is finished");
	return;
}

# In its first transaction, and in a later one
retention_pass($db);
for my $how (@SIGNALS)
{
	signal_retention_at($how, $_) for 1, 15_500;
}

# Whatever they happen to be doing
for my $round (1 .. 20)
{
	my $how = $SIGNALS[ $round % 2 ];

	$db->run(q{SELECT stream_create($1, ttl => '1 ms')}, "expiring/$round");
	$traffic->advance(5);
	$db->run(
		qq{SELECT pg_${how}_backend(pid) FROM pg_stat_activity
		WHERE backend_type IN ('streams notifier', 'streams retention')});
}
$db->wait_for(q{SELECT count(*) = 0 FROM stream_list('expiring/')});
$traffic->finish_ok('no entry and no wake-up is lost');

is( $db->text(
		q{SELECT backend_type, count(*) FROM pg_stat_activity
		WHERE backend_type IN ('streams launcher', 'streams notifier')
		GROUP BY 1 HAVING count(*) > 1}),
	'',
	'no worker is doubled');
is_deeply(
	[
		grep {
			!/administrator command|user request|lock timeout|not a PostgreSQL/
		} @{ complaints($node, 0) }
	],
	[],
	'the log has nothing but the signals');

done_testing();
