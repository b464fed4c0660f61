# A reader is woken only for what concerns it, and walks no bulk that it cannot
# have.  Costs are counted in index scans and pages.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', init => { allows_streaming => 1, extra => ['--data-checksums'] }, conf => 'autovacuum = off');
my ($db, $reader, $holder, $other) = map { session($node) } 1 .. 4;

# How many times a waiting call looked at a stream while "events" ran.
sub looks
{
	my ($call, $events, $end) = @_;
	my $scans = q{SELECT pg_stat_get_xact_numscans('stream_entries_pkey'::regclass)};

	$reader->run('BEGIN');
	my $before = $reader->value($scans);
	$reader->start("SELECT count(*) FROM $call");
	$reader->wait_asleep;
	$events->();
	$end->();
	cmp_ok($reader->finish->[0][0], '>', 0, "$call returns");
	my $after = $reader->value($scans);
	$reader->run('COMMIT');
	return $after - $before;
}

sub repeat
{
	my ($sql) = @_;
	return sub { $db->run("$sql; SELECT pg_sleep(0.001)") for 1 .. 60 };
}

sub append
{
	my ($stream) = @_;
	return sub { $db->run(q{SELECT stream_append($1, 'x')}, $stream) };
}

subtest 'wake-ups' => sub {
	my $wait = q{wait => '1 hour'};
	$db->run(q{SELECT stream_append('s', 'x'); SELECT stream_consume('mine', 's')});

	cmp_ok(looks("stream_read('s', 1, $wait)", repeat(q{BEGIN; SELECT stream_append('s', 'x'); ROLLBACK}), append('s')),
		'<', 12, 'not for rollbacks that free nothing');
	cmp_ok(looks("stream_read('s', 2, $wait)", repeat(q{BEGIN; SELECT stream_seek('c', 's', 0); COMMIT}), append('s')),
		'<', 12, 'nor for checkpoints');
	$db->run(q{SELECT stream_consume('mine', 's')});
	cmp_ok(looks("stream_consume('mine', 's', $wait)", repeat(q{BEGIN; SELECT stream_seek('c', 's', 1); COMMIT}), append('s')),
		'<', 12, "nor a consumer for another's");

	for my $outcome (qw(COMMIT ROLLBACK))
	{
		my $head = $db->value(q{SELECT stream_head('s')});

		$holder->run(q{BEGIN; SELECT stream_append('s', 'open')});
		cmp_ok(
			looks("stream_read('s', $head, $wait)", repeat(q{BEGIN; SELECT stream_append('s', 'x'); COMMIT}),
				sub { $holder->run($outcome) }),
			'<', 12, "nor for commits behind an open entry, until its $outcome");
	}

	$db->run(q{SELECT count(stream_create('many' || i)) FROM generate_series(1, 500) i});
	my $names = $db->value(q{SELECT array_agg('many' || i)::text FROM generate_series(1, 500) i});
	cmp_ok(looks("stream_read_many('$names', $wait)", sub { }, append('many7')),
		'<', 510, 'a read of many streams looks again only at the one that changed');

	my $head = $db->value(q{SELECT stream_head('s')});
	$holder->run(q{BEGIN; SELECT stream_append('s', 'open')});
	append('s')->();
	$reader->start("SELECT stream_read('s', $head, $wait)");
	$reader->wait_asleep;
	$db->run(q{SELECT stream_delete('s')});
	is($reader->outcome->{state}, 'ST004', 'a delete reaches a reader that is held back');
	$holder->run('ROLLBACK');
};

sub pages
{
	my ($call, $session) = @_;

	$session //= $reader;
	$session->run("SELECT * FROM $call");
	my ($line) = $session->text("EXPLAIN (ANALYZE, BUFFERS) SELECT * FROM $call") =~ /Buffers: (.*)/;
	my $pages = 0;
	$pages += $_ for $line =~ /(?:hit|read)=(\d+)/g;
	return $pages;
}

sub cheap_ok
{
	my ($stream, $last, $name) = @_;

	cmp_ok(pages($_), '<', 60, "$name: $_")
	  for "stream_read('$stream', $last)", "stream_consume('c', '$stream')", "stream_info('$stream')",
	  "stream_blockers('$stream')", 'stream_consumers', "stream_head('$stream')", "stream_read_last('$stream', 1)",
	  "stream_stats('$stream')", "stream_lag('c', '$stream')";
	is( $reader->text("SELECT last_seq, stream_head(stream) FROM stream_info('$stream')"),
		"$last|$last", "$name: the answers");
	return;
}

my %bulks = (
	batch => q{stream_append_batch('batch', array_fill('x'::text, '{50000}'))},
	singly => q{count(stream_append('singly', 'x')) FROM generate_series(1, 50000)});
for my $stream (sort keys %bulks)
{
	subtest "a bulk, $stream" => sub {
		$other->run('BEGIN; SELECT pg_current_xact_id()');
		$db->run("SELECT $bulks{$stream}");
		$db->run("SELECT stream_seek('c', '$stream', 50000)");
		cheap_ok($stream, 50_000, 'committed beside an older transaction');
		$other->run('COMMIT');

		$holder->run("BEGIN; SELECT $bulks{$stream}");
		cheap_ok($stream, 50_000, 'open');
		$other->run("BEGIN; SELECT stream_append('$stream', 'second')");
		cheap_ok($stream, 50_000, 'with another open entry behind');
		is($reader->text("SELECT seq FROM stream_blockers('$stream')"), "50001\n100001", 'both are blockers');
		$other->run('COMMIT');
		cmp_ok(pages("stream_lag('c', '$stream')"), '<', 60, 'the lag of a consumer that it blocks');
		$holder->run('COMMIT');

		$db->run("SELECT stream_seek('c', '$stream', 100001)");
		$holder->run("BEGIN; SELECT $bulks{$stream}; ROLLBACK");
		cheap_ok($stream, 100_001, 'rolled back');
		is($db->value("SELECT stream_append('$stream', 'x')"), 100_002, 'its numbers are used again');
		cheap_ok($stream, 100_002, 'after the next append');
		$db->run("SELECT stream_delete('$stream')");
	};
}

subtest 'a bulk at the start of a stream' => sub {
	$db->run(q{SELECT stream_create('start')});
	$holder->run(q{BEGIN; SELECT stream_append_batch('start', array_fill('x'::text, '{50000}'))});
	cmp_ok(pages("$_('start')"), '<', 60, $_) for qw(stream_info stream_stats);
	$holder->run('ROLLBACK');
};

subtest 'positions beside open entries and holes' => sub {
	my $positions = q{SELECT stream_head('p'), stream_cursor_at('p', 'infinity'),
		(SELECT string_agg(seq::text, ' ') FROM stream_read_last('p', 2))};

	$node->backup('backup');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'backup', has_streaming => 1);
	$standby->start;
	my $replica = session($standby);
	my $both_are = sub {
		my ($expected, $name) = @_;
		$db->run(q{SELECT stream_append('replayed', 'x')});
		$node->wait_for_catchup($standby);
		is($db->text($positions), $expected, $name);
		is($replica->text($positions), $expected, 'on a standby too');
	};

	# The open transaction is the younger, so a snapshot does not list it.
	$db->run(q{SELECT stream_append_batch('p', '{a,b}')});
	$other->run('BEGIN; SELECT pg_current_xact_id()');
	$holder->run(q{BEGIN; SELECT stream_append('p', 'open')});
	$other->run(q{SELECT count(stream_append('p', 'x')) FROM generate_series(1, 3000); COMMIT});
	is($db->text($positions), '2|2|1 2', 'they stop before an open entry');
	$node->wait_for_catchup($standby);
	is($replica->text($positions), '2|2|1 2', 'of which a standby knows only the xid');
	$both_are->('2|2|1 2', 'also once it is among the listed ones');

	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$holder->run('COMMIT');
	is($reader->text($positions), '2|2|1 2', 'and before one that committed after the snapshot');
	$reader->run('COMMIT');

	$holder->run(q{BEGIN; SELECT stream_append('p', 'open')});
	$db->run(q{SELECT stream_append('p', 'x')});
	$holder->run('ROLLBACK');
	$both_are->('3005|3005|3003 3005', 'they step over a hole');

	my $checkpoint = sub {
		$db->run('CHECKPOINT');
		$node->wait_for_catchup($standby);
		$replica->run('CHECKPOINT');
	};
	my $bulk = q{SELECT stream_append_batch('p', array_fill(repeat('x', 500), '{10000}'))};

	$holder->run(q{BEGIN; SELECT stream_append('p', 'open')});
	$db->run($bulk);
	$checkpoint->();
	$both_are->('3005|3005|3003 3005', 'they stop before an entry that was open at the last checkpoint');

	$holder->run('COMMIT');
	$checkpoint->();
	$other->run('BEGIN; SELECT pg_current_xact_id()');
	$both_are->('13006|13006|13005 13006', 'and pass it once it has committed');
	cmp_ok(pages(q{stream_head('p')}, $replica), '<', 200, 'a busy standby walks only from its last checkpoint');

	$holder->run(q{BEGIN; SELECT stream_append('p', 'open')});
	$db->run($bulk);
	$both_are->('13006|13006|13005 13006', 'which passes no entry that was opened since');
	$_->run('COMMIT') for $holder, $other;

	# The first read of a page sets its hint bits, which checksums make a change to the page.
	my $read = q{SELECT count(*) FROM stream_read('p', 23007, 10000)};
	$db->run($bulk);
	$checkpoint->();
	$db->run($read);
	$holder->run(q{BEGIN; SELECT stream_append('p', 'open')});
	$both_are->('33007|33007|33006 33007', 'entries that were read since the checkpoint');
	cmp_ok(pages(q{stream_head('p')}, $replica), '<', 200, 'are not walked either');
	$holder->run('COMMIT');

	# The bulk's xid is older than the open entry's, and it commits first.
	$other->run('BEGIN; SELECT pg_current_xact_id()');
	$checkpoint->();
	$db->run(q{SELECT stream_append_batch('p', array_fill('x'::text, '{1000}'))});
	$holder->run(q{BEGIN; SELECT stream_append('p', 'open')});
	$other->run("$bulk; COMMIT");
	$both_are->('34008|34008|34007 34008', 'a transaction that ran at the checkpoint settles nothing');
	$holder->run('COMMIT');
};

subtest 'an entry that is being inserted by hand' => sub {
	$db->run(q{SELECT stream_append('hand', 'a')});
	$holder->run(q{BEGIN; INSERT INTO stream_entries SELECT stream_id, 2, now(), NULL, 'b' FROM stream_info('hand')});
	$db->run(q{SELECT stream_append('hand', 'c')});
	is($db->value(q{SELECT stream_head('hand')}), 1, 'is above the head');
	$holder->run('COMMIT');
};

subtest 'an entry that was deleted by hand' => sub {
	$db->run(q{SELECT stream_append_batch('gap', '{a,b,c}')});
	$holder->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$db->run(q{DELETE FROM stream_entries WHERE seq = 2 AND stream_id = (SELECT stream_id FROM stream_info('gap'))});
	is($db->text(q{SELECT data FROM stream_read('gap')}), "a\nc", 'holds nobody back while an old snapshot keeps it');
	$holder->run('COMMIT');
};

done_testing();
