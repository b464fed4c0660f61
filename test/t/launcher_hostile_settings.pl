# The workers do not inherit settings that would stop them.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
create_database($node, 'hostile');

# Sessions that are connected already keep their settings.
my $db      = session($node, dbname => 'hostile');
my $traffic = start_traffic($node, dbname => 'hostile');
my $admin   = session($node);

# Look-alikes that come first in the search path
$db->run(
	q{CREATE SCHEMA decoy;
	CREATE TABLE decoy.stream_catalog (LIKE stream_catalog INCLUDING ALL);
	CREATE TABLE decoy.stream_entries (LIKE stream_entries INCLUDING ALL);
	CREATE FUNCTION decoy.pg_notify(text, text) RETURNS void LANGUAGE plpgsql
		AS $$ BEGIN RAISE 'decoy was called'; END $$;
	CREATE ROLE powerless});

my %settings = (
	default_transaction_deferrable      => 'on',
	default_transaction_isolation       => 'serializable',
	default_transaction_read_only       => 'on',
	exit_on_error                       => 'on',
	idle_in_transaction_session_timeout => '1',
	idle_session_timeout                => '1',
	lock_timeout                        => '1',
	role                                => 'powerless',
	search_path                         => 'decoy, pg_catalog',
	statement_timeout                   => '1',
	major_version($node) >= 17 ? (transaction_timeout => '1') : ());
$admin->run("ALTER DATABASE hostile SET $_ = $settings{$_}")
  for sort keys %settings;

# The notifier reconnects to get the new settings.
$db->run(q{SELECT stream_create('capped', max_entries => 1)});
$traffic->advance;
$traffic->wait_delivered;
my $position = log_position($node);

# A deferrable snapshot would wait for this transaction.
my $serializable = session($node);
$serializable->run('BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1');

# The notifier waits for longer than any of the timeouts.
my $release = hold_notify_lock($node);
wait_worker($admin, 'notifier',
	q{pid IN (SELECT pid FROM pg_locks WHERE waitstart < now() - interval '100 ms')}
);
$release->();

$db->run(
	q{SELECT stream_append_batch('capped', array_fill('x'::text, ARRAY[20000])),
		stream_create('silent', idle_timeout => '1 ms'),
		stream_create('expired', ttl => '1 ms')});
wait_first_seq($db, 'capped', 20_000);
retention_pass($db);
is( $db->text(
		q{SELECT stream, first_seq, end_status FROM stream_list()
		WHERE stream IN ('capped', 'silent', 'expired')}),
	"capped|20000|\nsilent|1|abandoned",
	'retention trims, closes and deletes');
is( $db->text(
		q{SELECT stream_append_autonomous('alone', 'x'), stream_close_autonomous('alone')}),
	'1|2',
	q{the writer goes by its caller's settings});
is_deeply(complaints($node, $position), [], 'no worker complains');

$admin->run('ALTER DATABASE hostile RESET ALL');
$traffic->finish_ok('every wake-up arrives');

done_testing();
