# pg_dump and pg_restore keep everything, and retention lets a restore finish.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Sample;
use Test::More;

my $node   = start_node('main', conf => $FAST_RETENTION);
my $admin  = session($node);
my $folder = PostgreSQL::Test::Utils::tempdir;

create_sample_roles($node);
$admin->run('CREATE ROLE keeper LOGIN; CREATE ROLE departed');
create_database($node, 'original', 'OWNER keeper');
my $sample = fill_sample($node, 'original');

# One grant to a role that no longer exists must not cost the others.
session($node, dbname => 'original')
  ->run(q{SELECT stream_grant('departed', 'read')});
$admin->run('DROP ROLE departed');

sub dump_ok
{
	my ($file, @options) = @_;
	return $node->command_ok(
		[
			'pg_dump', '--no-sync', "--file=$folder/$file", @options,
			'original'
		],
		"pg_dump @options");
}

sub restore_ok
{
	my ($file, $dbname, @options) = @_;
	return $node->command_ok(
		[
			'pg_restore',       '--exit-on-error',
			"--dbname=$dbname", @options,
			"$folder/$file"
		],
		"pg_restore into $dbname");
}

$admin->run("CREATE DATABASE $_") for qw(plain parallel_jobs stepwise);

dump_ok('plain.sql', '--format=plain', '--username=keeper');
$node->command_ok(
	[ qw(psql -Xq -v ON_ERROR_STOP=1 -d plain -f), "$folder/plain.sql" ],
	'psql restores it');
sample_works_ok($node, 'plain', $sample, "the owner's plain dump");

# An open append keeps "unread" due for retention, and so it is in the dump.
{
	my ($db, $writer) = map { session($node, dbname => 'original') } 1 .. 2;

	$writer->run(q{BEGIN; SELECT stream_append('unread', 'open')});
	$db->run(q{SELECT stream_configure('unread', ttl => '1 ms')});
	dump_ok('directory', '--format=directory', '--jobs=3');
}
restore_ok('directory', 'parallel_jobs', '--jobs=3');
sample_works_ok($node, 'parallel_jobs', $sample, 'a parallel dump and restore');

# A slow restore: the catalog is there long before entries and checkpoints, so
# stream "unread" looks expired.  Start-up sends retention to every database.
{
	my ($contents) =
	  run_command([ 'pg_restore', '--list', "$folder/directory" ]);
	my $is_late = qr/TABLE DATA public stream_(?!catalog|rechecks)/;
	my @items   = split /^/, "$contents\n";

	append_to_file("$folder/early", join '', grep { !/$is_late/ } @items);
	append_to_file("$folder/late",  join '', grep { /$is_late/ } @items);

	restore_ok('directory', 'stepwise', "--use-list=$folder/early");
	$node->restart;
	$admin = session($node);
	retention_pass($admin, '300 ms');
	wait_no_worker($admin, 'retention');
	ok(stream_exists(session($node, dbname => 'stepwise'), 'unread'),
		'retention keeps off a database under restore');
	restore_ok('directory', 'stepwise', "--use-list=$folder/late");
	sample_works_ok($node, 'stepwise', $sample, 'a slow restore');
}

# A dump taken under load is one consistent moment.
{
	my $traffic = start_traffic($node, dbname => 'original');

	dump_ok('busy', '--format=custom');
	$traffic->finish_ok('writers carry on during a dump');
	$admin->run('CREATE DATABASE busy');
	restore_ok('busy', 'busy', '--single-transaction');

	my $db = session($node, dbname => 'busy');
	is( $db->text(
			q{SELECT data FROM stream_read_many($1, max_entries => 1000000) ORDER BY 1},
			\@StreamsTest::Traffic::SHARED_STREAMS),
		$db->text(q{SELECT stream FROM stream_list('token:')}),
		'the copy holds whole transactions, with readers held back by none');
}

done_testing();
