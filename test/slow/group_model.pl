# Groups under random writers, workers and faults, audited against ledgers.
#
#   STREAMS_MODEL_SEED    seeds the actors' choices; their timing still varies
#   STREAMS_MODEL_STEPS   entries to handle before each fault

use strict;
use warnings;

use List::Util qw(any max);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use Test::More;

my $seed   = $ENV{STREAMS_MODEL_SEED}  // 1;
my $steps  = $ENV{STREAMS_MODEL_STEPS} // 1000;
my @groups = qw(burying parking);

my $primary = start_node(
	'primary',
	init => { allows_streaming => 1 },
	conf => "deadlock_timeout = 100ms\nstreams.maintenance_interval = 50ms");
$primary->safe_psql('postgres', slurp_file(__FILE__ =~ s/pl$/sql/r));
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

sub start_actors
{
	my ($node, $clients, $call) = @_;

	return start_load(
		$node,
		clients => $clients,
		extra   => [ '--random-seed=' . $seed++ ],
		script  => "\\set seed random(0, 999999)\nSELECT setseed(:seed / 1e6);\nCALL $call;");
}

# Lets everyone run, kills a worker of each group halfway, and ends in a crash.
sub run_until_crash
{
	my ($node) = @_;
	my $db     = session($node);
	my @loads  = (
		start_actors($node, 4, 'write()'),
		start_actors($node, 1, 'administer()'),
		map { start_actors($node, 3, "work('$_', 1)") } @groups);
	my $progress = sub {
		$db->wait_for('SELECT count(*) >= $1 FROM events',
			$db->value('SELECT count(*) FROM events') + int($steps / 2));
	};

	$progress->();
	$db->wait_for(
		q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE query LIKE 'CALL work(''' || $1 || '%' AND wait_event = 'PgSleep' AND backend_xid IS NOT NULL LIMIT 1},
		$_) for @groups;
	$progress->();
	$node->stop('immediate');
	$_->abandon for @loads;
	return;
}

sub is_quiet
{
	my ($db) = @_;

	$db->run("CALL work('$_', 0)") for (@groups) x 10;
	$db->run(q{CALL unpark('')});
	return $db->value('SELECT sum(lag) FROM stream_groups') == 0;
}

# One life of a stream, as one group went through it.  Returns the faults, and
# the entries that it passed over because they were gone.
sub audit
{
	my ($entries, $events, $letters, $removals) = @_;
	my %data     = map { $_->{seq} => $_->{data} } @$entries;
	my $replayed = any { $_->{kind} eq 'seek' } @$events;
	my ($position, %buried, @faults, @gone) = (0);

	for my $seq (map { $_->{seq} } @$letters)
	{
		push @faults, "$seq was buried twice"     if $buried{$seq}++ && !$replayed;
		push @faults, "$seq was buried unwritten" if !exists $data{$seq};
	}
	for my $event (@$events, { kind => 'end', seq => 1 + max 0, keys %data })
	{
		my $seq = $event->{seq};

		if ($event->{kind} eq 'done')
		{
			push @faults, "$seq came after $position" if $seq <= $position;
			push @faults, "$seq was done and buried"  if $buried{$seq} && !$replayed;
			push @faults, "$seq is not as written"    if ($data{$seq} // '') ne $event->{data};
		}
		for my $passed ($event->{kind} eq 'seek' ? () : $position + 1 .. $seq - 1)
		{
			next if !exists $data{$passed} || $buried{$passed};
			push @gone, $passed;
			push @faults, "$passed was skipped"
			  unless any { $_->{deleted} eq 't' || $passed < $_->{before_seq} } @$removals;
		}
		$position = $seq;
	}
	return \@faults, \@gone;
}

sub by_stream
{
	my ($db, @query) = @_;
	my %rows;

	push @{ $rows{ $_->{stream_id} } }, $_ for @{ $db->hashes(@query) };
	return \%rows;
}

sub audit_group
{
	my ($db, $group) = @_;
	my @ledgers = (
		by_stream($db, 'SELECT * FROM written'),
		by_stream($db, 'SELECT * FROM events WHERE group_name = $1 ORDER BY n', $group),
		by_stream(
			$db, q{SELECT letter ->> 'stream_id' AS stream_id, letter ->> 'seq' AS seq
			FROM stream_read('dead', 0, 1000000), CAST(data AS json) letter WHERE letter ->> 'group' = $1}, $group),
		by_stream($db, 'SELECT * FROM removed'));
	my %delivered = map { $_ => 1 }
	  @{ $db->column(q{SELECT stream_id || '/' || seq FROM delivered WHERE group_name = $1}, $group) };
	my %ids = map { %$_ } @ledgers;
	my ($unseen, @faults) = (0);

	for my $id (sort { $a <=> $b } keys %ids)
	{
		my ($faults, $gone) = audit(map { $_->{$id} // [] } @ledgers);

		push @faults, map { "stream_id $id: $_" } @$faults;
		$unseen += grep { !$delivered{"$id/$_"} } @$gone;
	}
	is_deeply(\@faults, [], "$group: each entry took effect once and in order, or is accounted for")
	  or diag explain [ splice @faults, 0, 10 ];

	# Seqs that were rolled back may count too, up to 24 of them before a tombstone.
	my $missed = $db->value('SELECT missed FROM stream_groups WHERE group_name = $1', $group);
	my $most   = $db->value(
		q{SELECT (SELECT sum(last) FROM (SELECT max(seq) AS last FROM written WHERE stream ~ 'lossy' GROUP BY stream_id) t)
			- (SELECT count(DISTINCT (stream_id, seq)) FROM events JOIN written USING (stream_id, seq)
			   WHERE group_name = $1 AND kind = 'done' AND stream ~ 'lossy')
			+ 24 * (SELECT count(*) FROM removed WHERE deleted)}, $group);

	cmp_ok($missed, '>=', $unseen, "$group: what was gone before its delivery is counted as missed");
	cmp_ok($missed, '<=', $most,   "$group: and what took effect is not");
	note "$group: missed $missed, between $unseen and $most";
	return;
}

run_until_crash($primary);
$primary->start;
run_until_crash($primary);
$standby->promote;
run_until_crash($standby);
$standby->start;

my $db = session($standby);
wait_until('the lag to reach 0', sub { is_quiet($db) });
audit_group($db, $_) for @groups;

# A stream that is stranded shows only when it has news.
$db->run(
	q{INSERT INTO written SELECT a.stream_id, seq, a.stream, 'last'
	FROM stream_list('s/') l, stream_append_many(ARRAY[l.stream], '{last}') a WHERE end_status IS NULL});
wait_until('the lag to reach 0 again', sub { is_quiet($db) });
is( $db->value(q{SELECT count(*) FROM events WHERE data = 'last'}),
	@groups * $db->value(q{SELECT count(*) FROM written WHERE data = 'last'}),
	'every stream still reaches both groups');
is($db->text(q{SELECT * FROM stream_lag() WHERE lag > 0}), '', 'and none is left with work');

is_deeply([ map { slurp_file($_->logfile) =~ /\b((?:ERROR|PANIC): .*|TRAP.*)/g } $primary, $standby ],
	[], 'no call met an error that it did not expect');

my $met = $db->hashes(
	q{SELECT (SELECT count(*) FROM delivered WHERE suspect) AS expiries,
		(SELECT count(*) FROM refusals) AS lost_claims,
		(SELECT count(*) FROM events WHERE kind = 'seek') AS seeks,
		(SELECT count(*) FROM removed WHERE deleted) AS deletes,
		(SELECT count(*) FROM removed WHERE NOT deleted) AS trims,
		(SELECT sum(missed) FROM stream_groups) AS misses,
		stream_head('dead') AS dead_letters})->[0];
note explain $met;
is_deeply([ grep { !$met->{$_} } sort keys %$met ], [], 'the run met every kind of trouble');

done_testing();
