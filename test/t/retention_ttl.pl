# ttl deletes a stream after its last sign of life, unless a checkpoint lags.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my $db   = session($node);

# Deletion is announced, and ends a waiting read.
{
	my $listener = session($node);
	my $waiter   = session($node);

	$db->run(
		q{SELECT stream_append('brief', 'a'), stream_append('forever', 'a'),
			stream_create('lasting', ttl => '1 hour')});
	$waiter->start(q{SELECT stream_read('brief', 1, wait => '1 hour')});
	$waiter->wait_asleep;
	$db->wait_for('SELECT pending = 0 FROM stream_status');
	$listener->listen_to('brief');
	$db->run(q{SELECT stream_configure('brief', ttl => '50 ms')});

	is($waiter->outcome->{state}, 'ST004', 'a waiting read learns of expiry');
	is($listener->wait_notifications->[0]{payload},
		'brief', 'so does a listener');
	retention_pass($db);
	is($db->text('SELECT stream FROM stream_list()'),
		"forever\nlasting", 'streams that are not due stay');
	is($db->value(q{SELECT stream_append('brief', 'again')}),
		1, 'the name can be used again');
}

# Each stream is older than its ttl when the sign of life comes, so a clock that
# did not restart would delete it at once.
{
	my %sign_of_life = (
		appended => q{stream_append('appended', 'a')},
		closed   => q{stream_close('closed')},
		touched  => q{stream_touch('touched')});
	my @streams = sort keys %sign_of_life;

	$db->run('SELECT stream_append($1, $1)', $_) for @streams;
	retention_pass($db, '300 ms');
	for my $stream (@streams)
	{
		my $start = $db->value(
			qq{SELECT now(), $sign_of_life{$stream},
				stream_configure('$stream', ttl => '300 ms')});
		wait_gone($db, $stream);
		is($db->value(q{SELECT now() - $1 >= '300 ms'}, $start),
			't', "the clock restarts when a stream is $stream");
	}
}

# Checkpoints
{
	my %release = (
		consumed => q{SELECT stream_consume('slow', 'consumed')},
		dropped  => q{SELECT stream_drop_consumer('slow', 'dropped')},
		sought   => q{SELECT stream_seek('slow', 'sought', 2)});
	my @streams = sort keys %release;

	$db->run(
		qq{SELECT stream_append_batch('$_', ARRAY['a', 'b']),
			stream_seek('quick', '$_', 2), stream_seek('slow', '$_', 1),
			stream_configure('$_', ttl => '1 ms')}) for @streams;
	retention_pass($db);
	is(kept($db, $_), '1 2', "one lagging checkpoint keeps \"$_\"")
	  for @streams;

	my $consumer = session($node);
	$consumer->run("BEGIN; $release{consumed}");
	retention_pass($db);
	$consumer->run('ROLLBACK');
	retention_pass($db);
	is(kept($db, 'consumed'), '1 2', 'a consume that rolls back frees nothing');

	for my $stream (@streams)
	{
		# Retention looks while the change is still invisible to it.
		$consumer->run("BEGIN; $release{$stream}");
		retention_pass($db);
		$consumer->run('COMMIT');
		wait_gone($db, $stream);
		is( $db->value(
				'SELECT count(*) FROM stream_consumers WHERE stream = $1',
				$stream),
			0,
			"\"$stream\" goes with its checkpoints once none lags");
	}
}

# The ttl is set while a consumer is catching up, unaware that retention cares.
{
	my $consumer = session($node);

	$db->run(
		q{SELECT stream_append('late', 'a'), stream_seek('slow', 'late', 0)});
	$consumer->run(q{BEGIN; SELECT stream_consume('slow', 'late')});
	$db->run(q{SELECT stream_configure('late', ttl => '1 ms')});
	retention_pass($db);
	is(kept($db, 'late'), '1', 'an open consume keeps its stream');
	$consumer->run('COMMIT');
	wait_gone($db, 'late');
}

# Of two consumers that catch up at the same time, each sees the other lag.
{
	my @consumers = map { session($node) } 0 .. 1;

	$db->run(
		q{SELECT stream_append('pair', 'a'), stream_seek('0', 'pair', 0),
			stream_seek('1', 'pair', 0), stream_configure('pair', ttl => '1 ms')}
	);
	retention_pass($db);
	is( $consumers[$_]
		  ->value("BEGIN; SELECT data FROM stream_consume('$_', 'pair')"),
		'a', "consumer $_ catches up") for 0 .. 1;
	$_->run('COMMIT') for @consumers;
	wait_gone($db, 'pair');
}

# An open append
{
	my $writer = session($node);

	$db->run(q{SELECT stream_append('busy', 'a')});
	$writer->run(q{BEGIN; SELECT stream_append('busy', 'b')});
	$db->run(q{SELECT stream_configure('busy', ttl => '1 ms')});
	retention_pass($db);
	is(kept($db, 'busy'),
		'1',
		'an open append keeps its stream, and retention serves the others');
	$writer->run('ROLLBACK');
	wait_gone($db, 'busy');
}

$db->run(
	q{SELECT stream_create('reprieved', ttl => '100 ms'),
		stream_configure('reprieved', ttl => '0');
	SELECT stream_create('extended', ttl => '100 ms'),
		stream_configure('extended', ttl => '1 hour')});
retention_pass($db, '100 ms');
ok(stream_exists($db, 'reprieved'), 'a cleared ttl no longer applies');
ok(stream_exists($db, 'extended'),  'nor does one that was replaced');

# streams.default_ttl
{
	$db->run(q{ALTER DATABASE postgres SET streams.default_ttl = '50 ms'});
	my $writer = session($node);

	$writer->run(
		q{SELECT stream_create('default/created'),
			stream_append('default/appended', 'a'), stream_append('forever', 'b'),
			stream_touch('default/touched'), stream_close('default/closed');
		SET streams.default_ttl = '0';
		SELECT stream_append('default/opted out', 'a')});
	retention_pass($db, '50 ms');
	is( $db->text(q{SELECT stream FROM stream_list('default/')}),
		"default/created\ndefault/opted out",
		'the default applies to streams that a write created');
	is(kept($db, 'forever'), '1 2', 'and not to those that existed');
}

is_deeply([ grep { !/"brief"/ } @{ complaints($node, 0) } ],
	[], 'the log is clean');

done_testing();
