# A feed under random writers, trims and deletes, through a crash, a failover and
# a restore.  A consumer records the final order, which is audited against what
# the writers did.  Readers of several prefixes must have seen exactly that order.
#
#   STREAMS_MODEL_SEED    seeds the actors' choices; their timing still varies
#   STREAMS_MODEL_STEPS   entries to write in each stage

use strict;
use warnings;

use List::Util qw(max);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $seed  = $ENV{STREAMS_MODEL_SEED}  // 1;
my $steps = $ENV{STREAMS_MODEL_STEPS} // 4000;
srand $seed;

my $primary = start_node(
	'primary',
	init => { allows_streaming => 1 },
	conf => "deadlock_timeout = 20ms\nstreams.maintenance_interval = 50ms\nhot_standby_feedback = on");
$primary->safe_psql('postgres', slurp_file(__FILE__ =~ s/pl$/sql/r));
$primary->backup('base');

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

# A reader has stretches: the rows that it read from one cursor to another.  It
# begins a new one at the head after ST003, and now and then for no reason.
my @readers = map {
	my $side = $_;
	map { { prefix => $_, side => $side, stretches => [] } } qw(f/ f/1/ f/2/ f/1/a f/1 f/3)
} qw(primary standby);
my (@heads, %counts);
my $may_be_lost   = 0;    # what is read now may not survive the coming failover or restore
my $highest_given = 0;

sub start_at_head
{
	my ($reader, $db) = @_;
	my $answer = $db->attempt(
		q{SELECT head, horizon, (SELECT count(*) FROM stream_feed_links
			WHERE feed_id = id AND feed_seq > greatest(horizon, history_end) AND feed_seq <= head AND starts_with(stream, $1)),
			history_end
		FROM stream_feed_catalog, stream_feed_head($1) head}, $reader->{prefix});
	my ($head, $horizon, $shown, $history_end) = @{ $answer->{rows}[0] // return };

	push @heads, [ $reader->{prefix}, max($horizon, $history_end), $head, $shown ] unless $may_be_lost;
	push @{ $reader->{stretches} }, $reader->{stretch} = { from => $head, to => $head, rows => [] };
	$highest_given = max($highest_given, $head);
	return;
}

# Makes one call for the reader, and returns whether that gave rows.
sub read_some
{
	my ($reader, $db, $refresh) = @_;
	my $stretch = $reader->{stretch} // return start_at_head($reader, $db);
	my $answer =
		$refresh
	  ? $db->attempt('SELECT stream_feed_head($1, $2)', $reader->{prefix}, $stretch->{to})
	  : $db->attempt('SELECT feed_seq, stream_id, seq, data, kind FROM stream_read_feed($1, $2, $3)',
		$reader->{prefix}, $stretch->{to}, 1 + int rand 600);

	$counts{ $answer->{state} }++;
	return start_at_head($reader, $db) if $answer->{state} eq 'ST003';
	die "$reader->{prefix} on the $reader->{side}: $answer->{message}\n" if $answer->{state} ne '00000';
	return 0 unless @{ $answer->{rows} };

	$stretch->{to} = $answer->{rows}[-1][0];
	$highest_given = max($highest_given, $stretch->{to});
	return 0 if $refresh;
	push @{ $stretch->{rows} }, map { [ @$_, $may_be_lost ] } @{ $answer->{rows} };
	$counts{ $_->[4] }++ for @{ $answer->{rows} };
	return 1;
}

sub start_actors
{
	my ($node, $dbname, $clients, $call) = @_;

	return start_load(
		$node,
		dbname  => $dbname,
		clients => $clients,
		extra   => [ '--random-seed=' . $seed++ ],
		script  => "\\set seed random(0, 999999)\nSELECT setseed(:seed / 1e6);\nCALL $call;");
}

sub start_all
{
	my ($node, $dbname) = @_;
	return map { start_actors($node, $dbname, @$_) } [ 5, 'write()' ], [ 1, 'administer()' ], [ 2, 'project()' ];
}

# Has the readers follow until "count" more entries are written.  One of them rests, so that its cursor gets old.
sub follow
{
	my ($count, %db) = @_;
	my $written = sub { $db{primary}->value('SELECT coalesce(max(id), 0) FROM written') };
	my $target  = $written->() + $count;
	my $resting = $readers[ rand @readers ];

	wait_until(
		"$count more entries",
		sub {
			for my $reader (grep { $_ != $resting } @readers)
			{
				delete $reader->{stretch} if rand() < 0.03;
				read_some($reader, $db{ $reader->{side} }, rand() < 0.2);
			}
			return $written->() >= $target;
		});
	return;
}

# One stage: part of it runs beside a transaction that stays open.
sub run_stage
{
	my ($node, $dbname, $replica) = @_;
	my ($db, $slow) = map { session($node, dbname => $dbname) } 1 .. 2;
	my %db = (primary => $db, standby => $replica ? session($replica) : $db);

	follow($steps / 3, %db);
	$slow->run(q{BEGIN; INSERT INTO written (stream_id, seq, data, fed)
		SELECT stream_id, seq, 'slow', true FROM stream_append_many('{f/2/slow}', '{slow}')});
	follow($steps / 3, %db);
	$slow->run(rand() < 0.5 ? 'COMMIT' : 'ROLLBACK');
	follow($steps / 3, %db);
	return %db;
}

# The feed is created among the writers, together with its consumer.
my @loads = map { start_actors($primary, 'postgres', @$_) } [ 5, 'write()' ], [ 1, 'administer()' ];
my $db    = session($primary);
$db->run(q{INSERT INTO written (stream_id, seq, data, fed)
	SELECT stream_id, seq, 'old', true FROM stream_append_many(ARRAY(SELECT 'f/' || n % 4 || '/old' FROM generate_series(1, 12000) n), array_fill('old'::text, '{12000}'))});
$db->wait_for('SELECT count(*) >= $1 FROM written', 12000 + $steps / 2);
wait_until('the creation to succeed',
	sub { $db->sqlstate(q{SELECT stream_create_feed('f/', keep => '100 ms'), stream_seek_feed('truth', 'f/', NULL)}) ne '40P01' });
push @loads, start_actors($primary, 'postgres', 2, 'project()');
$primary->wait_for_catchup($standby);
run_stage($primary, 'postgres', $standby);

# A crash
$primary->stop('immediate');
$_->abandon for @loads;
$primary->start;
my @leaps;
sub note_leap
{
	my ($session) = @_;
	$session->run(q{SELECT stream_append('f/1/auto', 'first')});
	push @leaps, $session->value(q{SELECT max(feed_seq) > $1 AND max(feed_seq) < 2 ^ 53 FROM stream_feed_links WHERE stream = 'f/1/auto'}, $highest_given);
	return;
}
note_leap(session($primary));
@loads = start_all($primary, 'postgres');
my %db = run_stage($primary, 'postgres', $standby);

# A failover that loses the last commits
$may_be_lost = 1;
$db{standby}->run(q{ALTER SYSTEM SET primary_conninfo = ''});
$standby->reload;
$db{standby}->wait_for('SELECT count(*) = 0 FROM pg_stat_wal_receiver');
follow($steps / 4, %db);
$primary->stop('immediate');
$_->abandon for @loads;
$standby->promote;
$may_be_lost = 0;
note_leap($db{standby});
@loads = start_all($standby, 'postgres');
%db    = run_stage($standby, 'postgres');

# A restore of a dump that was taken under load
$may_be_lost = 1;
my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
$standby->command_ok([ 'pg_dump', '--format=custom', "--file=$dump", 'postgres' ], 'pg_dump');
follow($steps / 4, %db);
$_->stop for @loads;
$db{primary}->run('CREATE DATABASE restored');
$standby->command_ok([ 'pg_restore', '--exit-on-error', '--jobs=3', '--dbname=restored', $dump ], 'pg_restore');
$may_be_lost = 0;
$db = session($standby, dbname => 'restored');
$db->wait_for(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = 'restored' AND backend_type = 'client backend'});
note_leap($db);
@loads = start_all($standby, 'restored');
run_stage($standby, 'restored');
$_->stop for @loads;

# The audit
$db->wait_for(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = 'restored' AND application_name = 'pgbench'});
wait_until('the consumer to finish',
	sub { $db->run('CALL project()'); $db->value(q{SELECT count(*) = 0 FROM stream_claim_feed('truth', 'f/')}) eq 't' });
for my $reader (@readers)
{
	1 while read_some($reader, $db);
}
is($db->text('TABLE faults'), '', 'the consumer has had every entry once, in a valid order');
is("@leaps", 't t t', 'no number is used again after a crash, a failover or a restore');

my $truth = $db->run('SELECT feed_seq, stream_id, seq, stream, kind FROM truth ORDER BY 1');
my %is_true = map { ($_->[0] => 1) } @$truth;
my %payload = map { ("$_->[0] $_->[1]" => $_->[2]) } @{ $db->run('SELECT stream_id, seq, data FROM written WHERE seq IS NOT NULL') };

sub true_rows
{
	my ($prefix, $from, $to) = @_;
	return grep { $_->[0] > $from && $_->[0] <= $to && index($_->[3], $prefix) == 0 } @$truth;
}

sub is_right
{
	my ($reader, $stretch) = @_;
	my @seen = grep { $is_true{ $_->[0] } || !$_->[5] } @{ $stretch->{rows} };

	return 0 if grep { $_->[4] eq 'entry' && ($payload{"$_->[1] $_->[2]"} // $_->[3]) ne $_->[3] } @seen;
	return join(',', map { "@$_[0 .. 2] " . ($_->[4] eq 'deleted') } @seen) eq
	  join(',', map { "@$_[0 .. 2] " . ($_->[4] eq 'deleted') } true_rows($reader->{prefix}, @$stretch{qw(from to)}));
}

for my $reader (@readers)
{
	is_deeply([ map { "$_->{from} to $_->{to}" } grep { !is_right($reader, $_) } @{ $reader->{stretches} } ],
		[], "the $reader->{side}'s reader of $reader->{prefix} saw the final order");
}
is_deeply([ grep { true_rows(@$_[ 0 .. 2 ]) != $_->[3] } @heads ], [], 'no head passed an entry that its snapshot did not show');
note join ', ', map { "$_: $counts{$_}" } sort keys %counts;
is_deeply([ grep { !$counts{$_} } qw(entry removed deleted ST003) ], [], 'the readers met every kind of row, and forgotten ones');
is(status($db)->{last_error}, undef, 'no worker has failed');

done_testing();
