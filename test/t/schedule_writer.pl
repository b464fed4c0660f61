# The writer appends scheduled entries beside open transactions, errors and retention.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Scheduling;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION . "autovacuum = off\n");
my ($db, $other, $third) = map { session($node) } 1 .. 3;

# An index of the user's holds the writer at the payload "pause" while the
# sequence is 0, and refuses that payload while it is 2.
$db->run(
	q{CREATE SEQUENCE signal MINVALUE 0;
	CREATE FUNCTION obey(text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
		WHILE pg_sequence_last_value('public.signal') = 0 LOOP PERFORM pg_sleep(0.002); END LOOP;
		IF pg_sequence_last_value('public.signal') = 2 THEN RAISE 'refused'; END IF;
		RETURN true;
	END $$;
	CREATE INDEX ON stream_entries (obey(data)) WHERE data = 'pause'});

sub signal { return $db->run(q{SELECT setval('signal', $1)}, $_[0]); }

# Leaves the writer in a transaction that has appended what "sql" schedules.
sub pause_writer
{
	my ($sql) = @_;
	my $last = 'pause ' . $db->value('SELECT gen_random_uuid()');

	signal(0);
	$db->run("$sql; SELECT stream_schedule('$last', 'pause', now())");
	return wait_worker($db, 'writer', q{wait_event = 'PgSleep'});
}

# Has a, b and c fall due beside an open transaction that has run "sql".
sub due_beside
{
	my ($stream, $sql) = @_;

	pause_writer('SELECT');
	$db->run(q{SELECT stream_schedule($1, data, now(), data) FROM unnest('{a,b,c}'::text[]) AS data}, $stream);
	$other->run("BEGIN; $sql");
	signal(1);
	writer_pass($db);
	return;
}

subtest 'a transaction is first at a due entry' => sub {
	for (
		[ q{stream_unschedule('%s', 'b')},              'a', 'a c' ],
		[ q{stream_schedule('%s', 'B', now(), 'b')},    'a', 'a c B' ],
		[ q{stream_close('%s')},                        '',  '[done]' ],
		[ q{stream_delete('%1$s'), stream_touch('%1$s')}, '',  '' ])
	{
		my ($call, $meanwhile, $committed) = @$_;

		for my $ending (qw(COMMIT ROLLBACK))
		{
			my $stream   = ($call =~ s/\(.*//r) . " $ending";
			my $expected = $ending eq 'COMMIT' ? $committed : 'a b c';

			due_beside($stream, 'SELECT ' . sprintf $call, $stream);
			is(payloads($db, $stream), $meanwhile, "$stream: the entries behind it wait, and other streams do not");
			$other->run($ending);
			$db->wait_for('SELECT NOT EXISTS (TABLE stream_scheduled_entries)');
			is(payloads($db, $stream), $expected, "$stream: the outcome");
		}
	}
};

subtest 'the writer is first' => sub {
	pause_writer(q{SELECT stream_schedule('taken', 'a', now(), 'k'), stream_schedule('replaced', 'a', now(), 'k')});
	$other->start(q{SELECT stream_unschedule('taken', 'k')});
	$third->start(q{SELECT stream_schedule('replaced', 'b', now(), 'k')});
	$_->wait_blocked for $other, $third;
	signal(1);
	is($other->finish->[0][0], 'f', 'stream_unschedule waits, and is false');
	is(payloads($db, 'taken'), 'a', 'since the entry is appended');
	$third->finish;
	writer_pass($db);
	is(payloads($db, 'replaced'), 'a b', 'the same key then makes a new entry');

	# The next writer finds the table locked until the call has had its turn.
	my $pid = pause_writer(q{SELECT stream_schedule('undone', 'a', now(), 'k'), stream_schedule('redone', 'a', now())});
	$other->start(q{SELECT stream_unschedule('undone', 'k')});
	$other->wait_blocked;
	$third->start('BEGIN; LOCK stream_scheduled_entries IN SHARE MODE');
	$third->wait_blocked;
	$db->run('SELECT pg_terminate_backend($1)', $pid);
	is($other->finish->[0][0], 't', 'after a rollback of the writer it is true');
	$third->finish;
	wait_until('the lock to be reported', sub { (status($db)->{last_error} // '') =~ /lock timeout/ });
	signal(1);
	$third->run('COMMIT');
	writer_pass($db);
	is(payloads($db, 'undone') . '|' . payloads($db, 'redone'), '|a', 'and the next writer appends the rest, once');
};

subtest 'stream_erase' => sub {
	pause_writer(q{SELECT stream_schedule('erased', 'secret', now()), stream_schedule('erased', 'secret', now() + '1 day')});
	$other->start(q{SELECT stream_erase('erased')});
	$other->wait_blocked;
	signal(1);
	is($other->finish->[0][0], 1, 'waits for the writer, and empties what that has appended');
	is( $db->value(
			q{SELECT count(*) FROM (SELECT data FROM stream_entries UNION ALL SELECT data FROM stream_scheduled_entries) AS rows
			WHERE data = 'secret'}),
		0,
		'and drops the rest');
};

subtest 'late commits' => sub {
	$db->run(q{SELECT stream_create('late'), stream_create('ended')});
	$other->run(q{BEGIN; SELECT stream_schedule('late', 'a', now()), stream_schedule('ended', 'a', now())});
	$db->run(q{SELECT stream_schedule('late', 'b', now()), stream_close('ended')});
	writer_pass($db);
	is(payloads($db, 'late'), 'b', 'an entry that has not committed holds up no other');
	$other->run('COMMIT');
	wait_payloads($db, 'late', 'b a');
	writer_pass($db);
	is(payloads($db, 'ended'), '[done]', 'nothing follows a close');
	is($db->value('SELECT count(*) FROM stream_scheduled_entries'), 0, 'and the row is dropped');
};

subtest 'an entry that cannot be appended' => sub {
	my $position = log_position($node);

	signal(2);
	$db->run(
		q{SELECT stream_schedule('before', 'a', now());
		SELECT stream_schedule('failing', data, now()) FROM unnest('{a,b,pause,c}'::text[]) AS data;
		SELECT count(stream_schedule('many/' || n, 'pause', now())) FROM generate_series(1, 200) AS n;
		SELECT stream_schedule('behind', 'a', now())});
	wait_payloads($db, $_, 'a') for qw(before behind);
	wait_payloads($db, 'failing', 'a b');
	like(status($db)->{last_error}, qr/^refused \(scheduled entry of stream_id \d+\)$/, 'is in stream_status');
	$other->run('CREATE ROLE watcher IN ROLE pg_monitor; SET ROLE watcher');
	like(status($other)->{last_error}, qr/^SQLSTATE P0001 \(scheduled entry of stream_id \d+\)$/, 'without its message for pg_monitor');
	$other->run('RESET ROLE');
	is($db->value(q{SELECT stream_append_autonomous('behind', 'b')}), 2, 'delays no other stream');

	$db->run(q{SELECT stream_schedule('failing', 'first', '2000-01-01'), stream_schedule('failing', 'd', now())});
	wait_payloads($db, 'failing', 'a b first');
	is($db->value('SELECT overdue_entries FROM stream_scheduled_overdue'), 203, 'is overdue, with those behind it');
	cmp_ok(scalar @{ complaints($node, $position) }, '<=', 2, 'does not fill the log');

	$db->run('SELECT pg_terminate_backend($1, 60000)', wait_worker($db, 'writer'));
	writer_pass($db);
	signal(1);
	$db->wait_for('SELECT NOT EXISTS (TABLE stream_scheduled)');
	is(payloads($db, 'failing'), 'a b first pause c d', 'is retried, also by the next writer, and keeps its place');
	is($db->value(q{SELECT count(*) FROM stream_list('many/') WHERE last_seq = 1}), 200, 'as are many');
};

subtest 'locks delay only the streams that need them' => sub {
	$db->run(q{SELECT stream_create('stuck'), stream_create('limited', max_entries => 5)});
	writer_pass($db);
	$db->run(q{SELECT stream_schedule(name, 'a', now() + '300 ms') FROM unnest('{stuck,limited}'::text[]) AS name});
	signal(0);
	$other->start(q{SELECT stream_append('stuck', 'pause')});
	$third->run('BEGIN; LOCK stream_rechecks');
	$db->run(q{SELECT pg_sleep_until(max(due_at)) FROM stream_scheduled});
	writer_pass($db);
	is($db->value(q{SELECT stream_append_autonomous('free', 'a')}), 1, 'others go on beside a held append lock and a locked table');
	signal(1);
	$other->finish;
	$third->run('COMMIT');
	$db->wait_for('SELECT NOT EXISTS (TABLE stream_scheduled)');
	is($db->text(q{SELECT last_seq FROM stream_info('stuck') UNION ALL SELECT last_seq FROM stream_info('limited')}),
		"2\n1", 'and they follow');
};

subtest 'ttl and idle_timeout wait' => sub {
	my $schedule = sub {
		my ($stream, $setting, $session) = @_;

		($session // $db)->run(
			"SELECT stream_create('$stream', $setting), stream_schedule('$stream', 'a', now() + '1 day', 'k')");
	};
	$schedule->($_, q{ttl => '1 ms'}) for qw(unscheduled advanced closed deleted);
	$schedule->($_, q{idle_timeout => '1 ms'}) for qw(idle fired idle_deleted);
	$db->run(q{SELECT stream_create('open')});
	$other->run(q{BEGIN; SELECT stream_schedule('open', 'a', now() + '1 day')});
	$db->run(q{SELECT stream_configure('open', ttl => '1 ms'), stream_seek('reader', 'advanced', 0)});

	retention_pass($db);
	is($db->text(qq{SELECT last_seq FROM stream_info('$_')}), 0, "$_: is kept, and open")
	  for qw(unscheduled advanced closed deleted idle fired idle_deleted open);
	is($db->value(q{SELECT count(*) FROM stream_catalog WHERE due_at > now() + '23 hours'}), 7, 'without being polled');

	$other->run('ROLLBACK');
	$db->run(
		q{SELECT stream_unschedule('unscheduled', 'k'), stream_unschedule('idle', 'k'), stream_close('closed'),
			stream_schedule('advanced', 'b', now(), 'k'), stream_schedule('fired', 'b', now(), 'k')});
	wait_gone($db, $_) for qw(open unscheduled closed);
	wait_payloads($db, 'idle',     '[abandoned]');
	wait_payloads($db, 'fired',    'b [abandoned]');
	wait_payloads($db, 'advanced', 'b');
	$db->run(q{SELECT stream_consume('reader', 'advanced')});
	wait_gone($db, 'advanced');
	pass('they act once the entry is appended or dropped');

	$db->run('DELETE FROM stream_scheduled_entries');
	wait_gone($db, 'deleted');
	wait_payloads($db, 'idle_deleted', '[abandoned]');
	pass('also by plain SQL');

	$db->run(q{SELECT count(stream_schedule('swept', 'a', now() + '1 day')) FROM generate_series(1, 10001)});
	$other->run(q{BEGIN; SELECT stream_schedule('swept', 'open', now() + '1 day')});
	$db->run(q{SELECT stream_delete('swept')});
	$db->wait_for('SELECT NOT EXISTS (TABLE stream_scheduled_entries)');
	$other->run('COMMIT');
	wait_swept($db);
	is($db->value('SELECT count(*) FROM stream_scheduled_entries'), 0, 'the sweep of a deleted stream misses no row');
};

subtest 'a restart' => sub {
	pause_writer(q{SELECT stream_schedule('restart', 'a', now())});
	$db->run(q{SELECT stream_schedule('restart', 'b', now())});
	$node->stop('immediate');
	$node->start;
	$db = session($node);
	wait_worker($db, 'writer', q{wait_event = 'PgSleep'});
	signal(1);
	wait_payloads($db, 'restart', 'a b');
	pass('what was due is appended once, with no write to a stream');
};

done_testing();
