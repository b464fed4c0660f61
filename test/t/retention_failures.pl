# A stream on which retention fails does not stop it for the others.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $locker) = map { session($node) } 1 .. 2;

sub abandoned
{
	return $db->value(
		q{SELECT count(*) FROM stream_list($1) WHERE end_status = 'abandoned'},
		$_[0]);
}

# A user's index refuses the end entry of every tenth stream.  Of the last, it
# also refuses any later due_at, so that one cannot even be postponed.
{
	$db->run(
		q{SELECT count(stream_create('s/' || n)) FROM generate_series(1, 300) AS n;
		CREATE INDEX refuses_end ON stream_entries ((1 / (stream_id % 10)))
			WHERE end_status IS NOT NULL;
		CREATE FUNCTION is_durable(bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
			IF current_setting('synchronous_commit') = 'off' THEN RAISE WARNING 'an end entry is not durable'; END IF;
			RETURN true;
		END $$;
		CREATE INDEX ON stream_entries (is_durable(seq)) WHERE end_status IS NOT NULL;
		SELECT count(stream_configure(stream, idle_timeout => '1 ms')) FROM stream_list('s/');
		DO $$ BEGIN
			EXECUTE format('CREATE INDEX refuses_delay ON stream_catalog ((1 / (id - 300))) WHERE due_at > %L',
				clock_timestamp());
		END $$});

	wait_until('the others to be closed', sub { abandoned('s/') == 270 });
	retention_pass($db);
	like(
		status($db)->{last_error},
		qr/^division by zero \(retention of stream_id \d*0\)$/,
		'stream_status has the error and a stream');

	my $usage = q{SELECT pg_snapshot_xmax(pg_current_snapshot())};
	my ($started, $before) = (clock_gettime(CLOCK_MONOTONIC), $db->value($usage));
	retention_pass($db, '300 ms');
	my $used = $db->value($usage) - $before;

	# There are fifty passes a second, and a retry may come once in that time.
	cmp_ok($used, '<', 150 * (1 + clock_gettime(CLOCK_MONOTONIC) - $started),
		'the 30 are not tried again in every pass');
	is(scalar @{ complaints($node, 0) }, 1, 'the log has it once, and the others commit durably');

	$db->run('DROP INDEX refuses_end, refuses_delay');
	wait_until('all to be closed', sub { abandoned('s/') == 300 });
}

# Retention does not wait for a locked entry.
{
	$db->run(
		q{SELECT count(stream_append_batch('locked/' || n, '{a,b}'))
		FROM generate_series(1, 20) AS n});
	$locker->run(q{BEGIN; SELECT FROM stream_entries WHERE data = 'a' FOR SHARE});
	$db->run(
		q{SELECT count(stream_configure(stream, max_entries => 1)) FROM stream_list('locked/');
		SELECT stream_append_batch('free', '{a,b}'), stream_configure('free', max_entries => 1)}
	);
	wait_first_seq($db, 'free', 2);
	is(kept($db, 'locked/20'), '1 2', 'streams with locked entries are passed over');
	$locker->run('COMMIT');
}

# Each of these takes a lock timeout to fail, in a unique index of the user's.
{
	my $first = $db->value('SELECT last_value + 1 FROM stream_last_id');

	$db->run("CREATE UNIQUE INDEX one_end ON stream_entries (end_status) WHERE stream_id >= $first");
	$locker->run(q{BEGIN; SELECT stream_close('ended', 'abandoned')});
	$db->run(
		q{SELECT count(stream_create('waits/' || n, idle_timeout => '1 ms')) FROM generate_series(1, 20) AS n;
		SELECT stream_append('free', 'c')});
	wait_first_seq($db, 'free', 3);
	wait_until('that to be reported', sub { status($db)->{last_error} =~ /lock timeout/ });
	is(abandoned('waits/'), 0, 'streams whose visit times out are passed over');
	$locker->run('COMMIT');
	$db->run('DROP INDEX one_end');
}

# Many fail at once.
{
	my $first = $db->value('SELECT last_value + 1 FROM stream_last_id');

	$db->run(
		qq{CREATE INDEX refuses_end ON stream_entries ((1 / (seq - seq)))
			WHERE end_status IS NOT NULL AND stream_id >= $first;
		SELECT count(stream_create('many/' || n, idle_timeout => '1 ms'))
		FROM generate_series(1, 2000) AS n});
	retention_pass($db);
	cmp_ok(
		$db->value(
			q{SELECT count(*) FROM stream_catalog WHERE due_at > touched_at + '5 s' AND id >= $1},
			$first),
		'>=', 1000,
		'the retries of 2,000 streams are spread out');
}

# Time 0 is the year 2000, and must not be taken for a limit of age.
{
	$db->run(
		q{SELECT stream_append_batch('old', '{a,b,c,d}');
		UPDATE stream_entries SET created_at = '1999-06-01'
		WHERE stream_id = (SELECT stream_id FROM stream_info('old'))});
	is($db->value(q{SELECT stream_trim('old', 2)}),
		1, 'stream_trim takes no more entries for being from 1999');
	$db->run(q{SELECT stream_configure('old', max_entries => 2)});
	wait_first_seq($db, 'old', 3);
	is(kept($db, 'old'), '3 4', 'nor does max_entries');
}

done_testing();
