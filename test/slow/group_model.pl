# Groups under random writers, workers, operators and faults, audited against ledgers.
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
my @groups = qw(burying parking rewound);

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
		start_actors($node, 2, 'operate()'),
		map { start_actors($node, 3, "work('$_', 1)") } @groups);
	my $progress = sub {
		my $count = q{SELECT count(*) FROM events WHERE group_name <> 'rewound'};

		$db->wait_for("SELECT ($count) >= \$1", $db->value($count) + int($steps / 2));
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

	$db->run('SELECT stream_resume_group($1), stream_retry_group($1)', $_) for @groups;
	$db->run("CALL work('$_', 0)") for (@groups) x 10;
	$db->run(q{CALL unpark('')});
	$db->run(q{INSERT INTO operations VALUES ($1, 'redrive', stream_redrive($1))}, $_) for @groups;
	return $db->value('SELECT sum(lag) FROM stream_groups') == 0;
}

# One life of a stream, as one group went through it in one era.  Returns the
# faults, and the entries that it passed over because they were gone.  "start" has
# the positions between which the era begins, and says whether it is the last.
sub audit
{
	my ($start, $entries, $events, $letters, $removals) = @_;
	my %data     = map { $_->{seq} => $_->{data} } @$entries;
	my %buried   = map { $_->{seq} => 1 } @$letters;
	my $replayed = $start->{was_reset} || any { $_->{kind} eq 'seek' } @$events;
	my ($position, @faults, @gone) = ($start->{earliest} // 0);

	push @faults, map { "$_ was buried unwritten" } grep { !exists $data{$_} } keys %buried;
	for my $event (@$events, $start->{is_last} ? { kind => 'end', seq => 1 + max 0, keys %data } : ())
	{
		my $seq = $event->{seq};

		if ($event->{kind} eq 'done')
		{
			push @faults, "$seq came after $position" if $seq <= $position;
			push @faults, "$seq was done and buried"  if $buried{$seq} && !$replayed;
			push @faults, "$seq is not as written"    if ($data{$seq} // '') ne $event->{data};
		}
		for my $passed ($event->{kind} eq 'seek' ? () : max($position, $start->{latest} // 0) + 1 .. $seq - 1)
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

# Each letter has come as one redrive, which took effect once or made a new letter.
# So an entry takes effect as often as it was buried at first hand, which is once
# unless it was replayed.  A letter has no payload to redrive if its entry was
# trimmed before it.
sub audit_redrives
{
	my ($db, $group) = @_;
	my $faults = $db->text(
		q{WITH letters AS (
			SELECT (letter ->> 'stream_id')::bigint AS stream_id, (letter ->> 'seq')::bigint AS seq, count(*) AS letters
			FROM stream_read('dead', 0, 1000000), CAST(data AS json) letter WHERE letter ->> 'group' = $1 AND data !~ 'null\}$' GROUP BY 1, 2),
		redrives AS (
			SELECT stream_id, seq, count(DISTINCT redrive) AS redrives FROM delivered
			WHERE group_name = $1 AND redrive IS NOT NULL GROUP BY 1, 2),
		effects AS (
			SELECT stream_id, seq, count(*) AS effects, count(DISTINCT redrive) AS effective,
				bool_and(e.data = w.data) AS as_written,
				$1 = 'rewound' OR bool_or(stream ~ 'sought') AS replayed
			FROM events e JOIN written w USING (stream_id, seq) WHERE group_name = $1 AND kind = 'redone' GROUP BY 1, 2)
		SELECT * FROM letters FULL JOIN redrives USING (stream_id, seq) FULL JOIN effects USING (stream_id, seq)
		WHERE (letters = redrives AND effects = effective AND as_written AND (effects = 1 OR replayed)) IS NOT TRUE}, $group);

	is($faults, '', "$group: each dead letter was redriven once, and its entry took effect once");
	is( $db->value(q{SELECT sum(result) FROM operations WHERE group_name = $1 AND kind = 'redrive'}, $group),
		$db->value(q{SELECT count(*) FROM stream_read('dead', 0, 1000000) WHERE data::json ->> 'group' = $1 AND data !~ 'null\}$'}, $group),
		"$group: as stream_redrive has counted");
	return;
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
	my $written = by_stream($db, 'SELECT * FROM written');
	my $removed = by_stream($db, 'SELECT * FROM removed');
	my $letters = by_stream(
		$db, q{SELECT letter ->> 'stream_id' AS stream_id, letter ->> 'seq' AS seq
		FROM stream_read('dead', 0, 1000000), CAST(data AS json) letter WHERE letter ->> 'group' = $1}, $group);
	my %delivered = map { $_ => 1 }
	  @{ $db->column(q{SELECT stream_id || '/' || seq FROM delivered WHERE group_name = $1}, $group) };
	my $last_era = $db->value('SELECT id FROM stream_group_catalog WHERE name = $1', $group);
	my $eras = $db->column('SELECT era FROM events WHERE group_name = $1 AND era IS NOT NULL UNION SELECT $2', $group, $last_era);
	my ($unseen, @faults) = (0);

	for my $era (@$eras)
	{
		my $starts = by_stream($db, 'SELECT * FROM starts WHERE era = $1', $era);
		my $events = by_stream($db,
			q{SELECT * FROM events WHERE group_name = $1 AND (kind = 'seek' OR kind = 'done' AND era = $2) ORDER BY n}, $group, $era);
		my %ids = map { %$_ } $written, $events, $letters;

		for my $id (sort { $a <=> $b } keys %ids)
		{
			my %start = (%{ $starts->{$id}[0] // {} }, is_last => $era eq $last_era, was_reset => $group eq 'rewound');
			my ($faults, $gone) = audit(\%start, map { $_->{$id} // [] } $written, $events, $letters, $removed);

			push @faults, map { "era $era, stream_id $id: $_" } @$faults;
			$unseen += grep { !$delivered{"$id/$_"} } @$gone;
		}
	}
	is_deeply(\@faults, [], "$group: each entry took effect once and in order, or is accounted for")
	  or diag explain [ splice @faults, 0, 10 ];

	audit_redrives($db, $group) if $group ne 'parking';
	return if $group eq 'rewound';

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
	'every stream still reaches all groups');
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
		(SELECT count(*) FROM delivered WHERE redrive IS NOT NULL AND suspect) AS expired_redrives,
		(SELECT count(*) FROM events WHERE kind = 'redone') AS redrives,
		(SELECT sum(result) FROM operations WHERE kind = 'retry') AS retries,
		(SELECT sum(result) FROM operations WHERE kind = 'resume') AS resumes,
		(SELECT sum(result) FROM operations WHERE kind = 'paused claim') AS paused_claims,
		(SELECT sum(result) FROM operations WHERE kind = 'reset') AS resets,
		stream_head('dead') AS dead_letters})->[0];
note explain $met;
is_deeply([ grep { !$met->{$_} } sort keys %$met ], [], 'the run met every kind of trouble');

done_testing();
