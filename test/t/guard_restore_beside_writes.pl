# A write in the middle of a restore starts neither retention nor the checks
# that expect whole streams.  And roles are not replicated by their OIDs.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node(
	'main',
	init => { allows_streaming => 'logical' },
	conf => $FAST_RETENTION);
my $admin = session($node);

# "kept" is due, and only its checkpoint keeps it.  An update moves the first
# entry of "erased" behind its last, in the table and so in the dump.
create_database($node, 'source');
my $source = session($node, dbname => 'source');
$source->run(
	q{SELECT stream_append_batch('kept', '{a,b}'), stream_close('kept'), stream_seek('slow', 'kept', 0);
	SELECT stream_append_batch('erased', '{a,b}');
	UPDATE stream_entries SET data = '' WHERE seq = 1;
	SELECT stream_configure('kept', ttl => '1 ms'), stream_create('expired', ttl => '1 ms');
	INSERT INTO stream_catalog SELECT 100, now(), now(), 0, 0, 0;
	DELETE FROM stream_catalog WHERE id = 100});

for my $options ([], ['--disable-triggers'])
{
	my ($dump) = run_command([ qw(pg_dump --data-only --inserts), @$options, $node->connstr('source') ]);
	my $name = 'restored' . @$options;

	# psql's own commands are left out.
	my @statements = grep { /\S/ } split /;\n/, $dump =~ s/^(--|\\).*$//mgr;

	create_database($node, $name);
	my ($restorer, $app) = map { session($node, dbname => $name) } 1 .. 2;
	$app->run(q{SELECT setval('stream_last_id', 1000), stream_create('app')});

	my @errors;
	for my $statement (grep { !/setval/ } @statements)
	{
		push @errors, $statement if $restorer->sqlstate($statement) ne '00000';
		$app->run(q{SELECT stream_append('app', 'x')});
		retention_pass($admin, '30 ms') if $statement =~ /INSERT INTO \S*stream_catalog/;
	}
	is("@errors", '', "--inserts @$options: no row is refused");
	ok(stream_exists($app, 'expired'), 'retention waits for the restoring session');

	$restorer->disconnect;
	wait_gone($app, 'expired');
	retention_pass($app);
	is(kept($app, 'kept'), '1 2 3', 'it then starts with no further write, and finds the streams whole');
}

subtest 'sessions that are not restores' => sub {
	my $load = q{INSERT INTO stream_catalog VALUES (100, now(), now(), 0, 0, 0)};
	my $off  = 'SET check_function_bodies = off';
	my %sessions = (
		'an update of the extension' =>
		  q{DROP EXTENSION streams; CREATE EXTENSION streams VERSION '0.1.0'; ALTER EXTENSION streams UPDATE},
		'a migration tool'            => "$off; $load",
		'a connection that was reset' => "$off; SET row_security = off; $load; RESET ALL");
	my $number = 0;

	for my $case (sort keys %sessions)
	{
		my $name = 'other' . ++$number;

		create_database($node, $name);
		my ($other, $app) = map { session($node, dbname => $name) } 1 .. 2;
		$other->run($sessions{$case});
		$app->run(q{SELECT stream_create('app')});
		is($app->value('SELECT last_value FROM stream_activations'), 1, "a write starts retention after $case");
	}
};

subtest 'a binary subscription' => sub {
	create_database($node, 'copy');
	my $copy     = session($node, dbname => 'copy');
	my $position = log_position($node);

	$source->run('CREATE ROLE web; CREATE PUBLICATION everything FOR ALL TABLES');
	$source->run(q{SELECT pg_create_logical_replication_slot('copying', 'pgoutput')});
	$copy->run('CREATE SUBSCRIPTION copying CONNECTION $$' . $node->connstr('source')
		  . '$$ PUBLICATION everything WITH (create_slot = false, copy_data = false, binary = true)');
	$source->run(q{SELECT stream_grant('public', 'read', 'news/')});
	$source->run(q{SELECT stream_grant('web', 'read')});

	$node->wait_for_log(qr/cannot replicate a role in table "stream_grants" in binary/, $position);
	is($copy->text('SELECT role FROM stream_grants'), '-', "stops at a role's grant");
	$copy->run('ALTER SUBSCRIPTION copying SET (binary = false)');
	$node->wait_for_catchup('copying');
	is($copy->text('SELECT role FROM stream_grants ORDER BY 1'), "-\nweb", 'and goes on as text');
	$copy->run('DROP SUBSCRIPTION copying');
};

done_testing();
