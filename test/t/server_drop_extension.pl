# The extension is dropped and created again, with wake-ups pending.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $veteran, $listener) = map { session($node) } 1 .. 3;

$listener->listen_to('streams', 'mail');

# Wake-ups of each kind: by name, an overflow range, and a message
sub drop_with_pending
{
	my ($sql) = @_;
	my $release = hold_notify_lock($node);

	$veteran->run(
		q{SELECT stream_append_batch('events', ARRAY['a', 'b', 'c']),
			stream_create('capped', max_entries => 1), stream_notify('mail', 'pending')}
	);
	wait_worker($db, 'notifier', q{wait_event = 'object'});
	$veteran->run(
		q{SELECT count(stream_append('wide/' || n, 'a')) FROM generate_series(1, 5000) AS n}
	);
	$db->start($sql);
	$release->();
	$db->finish;
	return;
}

drop_with_pending('DROP EXTENSION streams');
is($listener->notifications_until('mail')->[-1]{payload},
	'pending', 'a committed message outlives the extension');
is($veteran->sqlstate(q{SELECT stream_append('events', 'x')}),
	'42883', 'the functions are gone');

$db->run('CREATE EXTENSION streams');
$db->wait_for('SELECT pending = 0 FROM stream_status');
is($veteran->value(q{SELECT stream_append('events', 'x')}),
	1, 'a session that knew the old streams starts afresh');
$veteran->run(q{SELECT stream_delete('events')});

drop_with_pending(
	q{DROP EXTENSION streams; CREATE SCHEMA other; CREATE EXTENSION streams SCHEMA other}
);
$_->run('SET search_path = other') for $db, $veteran;
$listener->notifications_until('mail');
is($veteran->value(q{SELECT stream_append('events', 'x')}),
	1, 'also when it is replaced in one transaction, in another schema');
$listener->notifications_until('streams', 'events');
retention_pass($db);

$db->run(
	q{BEGIN; DROP EXTENSION streams; CREATE EXTENSION streams;
	SELECT stream_append_batch('events', ARRAY['a', 'b', 'c']); ROLLBACK});
is($veteran->value(q{SELECT stream_append('events', 'y')}),
	2, 'a replacement that rolls back leaves no trace');

# A waiting read holds no lock, so the tables can vanish under it.
$veteran->start(q{SELECT stream_read('events', 2, wait => '1 hour')});
$veteran->wait_asleep;
$db->run('DROP EXTENSION streams; CREATE EXTENSION streams SCHEMA public');
$db->run(q{RESET search_path; SELECT stream_append('events', 'x')});
like($veteran->outcome->{state},
	qr/^(?:ST004|55000)$/, 'a read that waited across it gets an error');

# A worker that met one of the drops may have failed once.
$listener->disconnect;
retention_pass($db);
my $last_error_at = status($db)->{last_error_at};
start_traffic($node)->finish_ok('the new extension is served');
retention_pass($db);
is(status($db)->{last_error_at}, $last_error_at, 'no worker keeps failing');

done_testing();
