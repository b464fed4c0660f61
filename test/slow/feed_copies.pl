# No copy of a database serves a feed that lacks entries, or gives a number out again.

use strict;
use warnings;

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(run_command slurp_file);
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', init => { allows_streaming => 'logical' }, conf => "wal_writer_delay = 10s\nmax_wal_senders = 10");
my $db = session($node);

# The very first numbers
$db->run('CHECKPOINT; SET synchronous_commit = off');
$db->run(q{SELECT stream_create_feed('u/'), stream_append('u/a', 'lost')});
my $given = $db->value(q{SELECT stream_feed_head('u/')});
$node->stop('immediate');
$node->start;
$db = session($node);
$db->run(q{SELECT stream_drop_feed('u/'), stream_delete('u/a'), stream_create_feed('u/'), stream_append_batch('u/a', '{a,b}')});
is($db->sqlstate(q{SELECT stream_read_feed('u/', $1)}, $given), 'ST003', 'a crash that loses the first feed does not bring its numbers back');

# A copy of a database takes its place, and knows nothing of what the original did last.
create_database($node, 'original');
$node->safe_psql('original', q{SELECT stream_append_batch('long/a', array_fill('x'::text, '{300000}')),
	(SELECT count(stream_append('wide/' || n, 'x')) FROM generate_series(1, 1100) n)});
$db->run('CREATE DATABASE before_first TEMPLATE original');
$given = $node->safe_psql('original', q{SELECT FROM stream_create_feed('u/'), stream_append('u/a', 'lost'); SELECT stream_feed_head('u/')}) + 0;
$db->run('CREATE DATABASE before_long TEMPLATE original');
my $successor = session($node, dbname => 'before_first');
$successor->run(q{SELECT stream_create_feed('u/'), stream_append_batch('u/a', '{a,b}')});
is($successor->sqlstate(q{SELECT stream_read_feed('u/', $1)}, $given), 'ST003', 'nor does a copy from before the first feed');

$node->restart;
$db = session($node);
my $original = session($node, dbname => 'original');
$original->run(q{SELECT stream_drop_feed('long/'), stream_create_feed('long/')}) for 1 .. 5;
$original->run(q{SELECT stream_create_feed('wide/'), stream_append('u/a', 'lost too')});
$given = $original->value(q{SELECT stream_feed_head('u/')});
cmp_ok($given, '<=', $original->value(q{SELECT (extract(epoch FROM clock_timestamp() - '2000-01-01Z') * 1e6)::bigint}),
	'long histories take no number beyond the clock');
$successor = session($node, dbname => 'before_long');
$successor->run(q{SELECT stream_append('u/a', 'new')});
cmp_ok($successor->value(q{SELECT stream_feed_head('u/')}), '>', $given, 'so a copy that has lost them goes on above them');
$db->run("DROP DATABASE $_ (FORCE)") for qw(original before_first before_long);

# Tables that are restored one by one, beside a standby
$db->run(q{ALTER SYSTEM SET streams.maintenance_interval = '100ms'});
$node->reload;
my $folder = PostgreSQL::Test::Utils::tempdir;
my @tables = qw(stream_feed_catalog stream_feed_links stream_catalog stream_entries);
$node->safe_psql('postgres', "\\copy $_ TO '$folder/$_'") for @tables;
create_database($node, 'restored');
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
my ($restored, $replica) = map { session($_, dbname => 'restored') } $node, $standby;
my $read = q{SELECT string_agg(data, ' ') FROM stream_read_feed('u/')};

for my $table (@tables)
{
	$node->safe_psql('restored', "\\copy $table FROM '$folder/$table'");
	$node->wait_for_catchup($standby, 'replay', $node->lsn('flush'));
	next unless $table eq 'stream_feed_links' || $table eq 'stream_catalog';
	is($_->sqlstate($read), '55000', "after $table, entries that are still to come are not called removed") for $restored, $replica;
}
wait_until('the standby to read', sub { $replica->sqlstate($read) eq '00000' });
is($_->value($read), 'a b', 'and then they are read') for $restored, $replica;
is($restored->sqlstate(q{INSERT INTO stream_entries (stream_id, seq, created_at, data) SELECT stream_id, 3, now(), 'x' FROM stream_info('u/a')}),
	'55000', 'the restore is no excuse for a later entry without a link');

# Writes in the middle of a restore
my ($dump) = run_command([ qw(pg_dump --data-only --inserts), $node->connstr('postgres') ]);
my @statements = grep { /\S/ } split /;\n/, $dump =~ s/^(--|\\).*$//mgr;
my $number     = 0;

# Restores the dump, with a write before the first statement that matches.  Returns the errors and the writer.
sub restore_beside
{
	my ($moment, $write) = @_;
	my $name = 'written' . ++$number;
	my @errors;

	create_database($node, $name);
	my ($loader, $writer) = map { session($node, dbname => $name) } 1 .. 2;
	$writer->run(q{SELECT setval('stream_last_id', 1000)});
	for my $statement (grep { !/stream_last_id/ } @statements)
	{
		if (defined $write && $statement =~ $moment)
		{
			$writer->run($write);
			undef $write;
		}
		push @errors, grep { $_ ne '00000' } $loader->sqlstate($statement);
	}
	is($writer->sqlstate($read), '55000', 'a feed is not read while it loads') unless @errors;
	$loader->run('RESET ALL');
	return ("@errors", $writer);
}

my ($catalog_row, $feed_row, $link_row) = map { qr/INSERT INTO \S*$_ / } qw(stream_catalog stream_feed_catalog stream_feed_links);
for my $case (
	[ 'an append before the first row',  $catalog_row, q{SELECT stream_append('u/new', 'x')},      '55000', 'a b x' ],
	[ 'an append before the feed\'s row', $feed_row,    q{SELECT stream_append('u/a', 'x')},        '55000', 'a b x' ],
	[ 'an open one',                     $feed_row,    q{BEGIN; SELECT stream_append('u/a', 'x')}, '55000', 'a b x' ],
	[ 'a deletion', $feed_row, q{SELECT stream_delete('u/a')}, '55000', undef ],
	[ 'an early append elsewhere',       $catalog_row, q{SELECT stream_append('v', 'x')},   '', 'a b' ],
	[ 'a late one',                      $feed_row,    q{SELECT stream_append('v', 'x')},   '', 'a b' ],
	[ 'an append after the feed\'s row', $link_row,    q{SELECT stream_append('u/a', 'x')}, '', 'a b x' ])
{
	my ($name, $moment, $write, $refusal, $entries) = @$case;
	my ($errors, $writer) = restore_beside($moment, $write);

	is($errors =~ s/ .*//r, $refusal, "$name: the feed is " . ($refusal ? 'refused' : 'restored'));
	$writer->run(q{SELECT stream_create_feed('u/')}) if $refusal;
	is($writer->value($read), $entries, 'and no entry is missing');
}

# Restores in several sessions.  Each helper works on the database that new_target() has last made.
my ($target, $app);
my $as_dump = 'SET check_function_bodies = off; SET row_security = off';
my $nothing = q{SELECT stream_drop_feed('none/')};    # a write that appends nothing

sub new_target
{
	create_database($node, $target = 'target' . ++$number);
	$app = session($node, dbname => $target);
	return;
}
sub rows_of { my ($table) = @_; return grep { /INSERT INTO \S*$table / } @statements; }

sub begin_job
{
	my $job = session($node, dbname => $target);

	$job->run($as_dump);
	return $job;
}

# Loads each table in a job of its own, and returns the errors.
sub load
{
	my @errors;

	for my $table (@_)
	{
		my $job = begin_job();

		push @errors, grep { $_ ne '00000' } map { $job->sqlstate($_) } rows_of($table);
		$job->run('RESET ALL');
	}
	return "@errors";
}
sub outcome { my $state = $app->sqlstate($read); return $state eq '00000' ? $app->value($read) : $state; }

new_target();
load(qw(stream_catalog stream_entries stream_feed_catalog));
my $job = begin_job();
$job->run('BEGIN');
$job->run('INSERT INTO stream_feed_links SELECT * FROM stream_feed_links WHERE false');
$app->run(q{SELECT stream_append('u/a', 'x')});
$node->wait_for_catchup($standby, 'replay', $node->lsn('flush'));
$replica = session($standby, dbname => $target);
is($replica->sqlstate($read), '55000', 'a standby does not read past links that are still to be loaded');
$job->run($_) for rows_of('stream_feed_links'), 'COMMIT', 'RESET ALL';
$node->wait_for_catchup($standby, 'replay', $node->lsn('flush'));
wait_until('the standby to read', sub { $replica->sqlstate($read) eq '00000' });
is($replica->value($read), 'a b x', 'and needs no further write to read them all');
$standby->stop;

new_target();
$app->run($nothing);
load('stream_entries');
$app->run('SELECT pg_advisory_lock(1)');
$job = begin_job();
$job->start((rows_of('stream_catalog'))[0] . ' RETURNING pg_advisory_xact_lock(1)');
$job->wait_blocked;
is(load(qw(stream_feed_catalog stream_feed_links)), '', 'a feed loads beside the streams, in a database that was written to before');
$app->run('SELECT pg_advisory_unlock(1)');
$job->finish;
$job->run('RESET ALL');
is(outcome(), 'a b', 'and is whole');

my %between = (
	'a write'                 => sub { $app->run($nothing) },
	'a write and maintenance' => sub { retention_pass($app) },
	'a restart'               => sub { $node->restart; $app = session($node, dbname => $target) });
for my $case (
	[ 'a write',                 qw(stream_feed_catalog stream_feed_links) ],
	[ 'a write and maintenance', qw(stream_feed_links stream_feed_catalog) ],
	[ 'a restart',               qw(stream_feed_catalog stream_feed_links) ])
{
	my ($event, @order) = @$case;

	new_target();
	load(qw(stream_catalog stream_entries));
	is(join('', map { $between{$event}->(); load($_) } @order), '', "$event before each of @order refuses nothing");
	is(outcome(), 'a b', 'and the feed is whole');
}

new_target();
load(qw(stream_catalog stream_entries));
$app->run(q{SELECT stream_append('u/a', 'x')});
$between{'a restart'}->();
is(load('stream_feed_catalog'), '55000', 'an append under the prefix is not forgotten over a restart');

new_target();
load(qw(stream_catalog stream_entries stream_feed_catalog));
$app->run(q{SELECT stream_append('u/a', 'x')});
like(load('stream_feed_links'), qr/^55000/, 'links are refused once readers may have passed them');
$db = session($node);

# Subscribers with a feed of their own
$db->run(q{SELECT stream_drop_feed('u/')});
$db->run('CREATE PUBLICATION everything FOR ALL TABLES; CREATE PUBLICATION entries FOR TABLE stream_catalog, stream_entries');
for my $publication (qw(everything entries))
{
	my $subscriber = start_node($publication, conf => 'wal_retrieve_retry_interval = 100ms');
	my $copy       = session($subscriber);

	$copy->run(q{SELECT stream_create_feed('u/')});
	$copy->run("CREATE SUBSCRIPTION $publication CONNECTION \$\$" . $node->connstr('postgres') . "\$\$ PUBLICATION $publication");
	ok(wait_until('the refusal', sub { slurp_file($subscriber->logfile) =~ /cannot replicate streams into a database that has feeds/ }),
		"a subscription to $publication stops at the copy's own feed");
	$copy->run(q{SELECT stream_drop_feed('u/')});
	$subscriber->wait_for_subscription_sync($node, $publication);
	$copy->run("DROP SUBSCRIPTION $publication");
	$copy->run(q{SELECT stream_create_feed('u/')});
	is($copy->value($read), 'a b', 'and goes on once that is dropped');
	$subscriber->stop;
}

# A test cleaner empties the streams, and a restart makes the server forget their ids.
create_database($node, 'cleaned');
$node->safe_psql('cleaned', q{SELECT stream_create_feed('u/'), stream_append('u/a', 'old');
	TRUNCATE stream_catalog, stream_entries; ALTER SEQUENCE stream_last_id RESTART});
$node->restart;
my ($cleaned, $locker) = map { session($node, dbname => 'cleaned') } 1 .. 2;
$cleaned->run(q{SELECT stream_append('u/a', 'new')});
is($cleaned->text(q{SELECT stream_id, kind FROM stream_read_feed('u/')}), "1|removed\n1|entry", 'a stream that gets an old id inherits no link');

# The counter's sequence is found through stream_catalog, which an append does not otherwise need.
$cleaned->run(q{SELECT stream_append('u/a', 'x')});
$locker->run('BEGIN; LOCK stream_catalog');
$cleaned->start(q{SELECT stream_append_batch('u/a', array_fill('x'::text, '{70000}'))});
$cleaned->wait_blocked;
is($locker->value(q{SELECT count(*) FROM pg_locks WHERE pid = $1 AND locktype = 'advisory'}, $cleaned->pid),
	1, 'an append that waits to raise the bound holds its stream\'s lock, and not the feed\'s');
$locker->run('COMMIT');
$cleaned->finish;

done_testing();
