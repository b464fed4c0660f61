# A history that is too long for its creator is numbered by a worker, whatever happens meanwhile.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION . worker_slots(0));
my ($db, $blocker, $waiter) = map { session($node) } 1 .. 3;

$db->run(q{SELECT count(stream_append('h/' || n % 50 || '/a', n::text)) FROM generate_series(1, 45000) n});
$db->run(q{SELECT stream_append('h/brief/a', '45001')});

sub is_building { return $_[0]->value(q{SELECT building FROM stream_feeds WHERE prefix = 'h/'}) eq 't'; }

sub order_ok
{
	my ($session, $name) = @_;

	$session->wait_for(q{SELECT NOT building FROM stream_feeds WHERE prefix = 'h/'});
	return is(
		$session->text(
			q{SELECT count(*), bool_and(data = n::text)
			FROM stream_read_feed('h/', max_entries => 99999) WITH ORDINALITY r (s, q, data, b, e, c, i, f, k, n)}),
		'45003|t', $name);
}

$db->run(q{SELECT stream_create_feed('h/'), stream_seek_feed('c', 'h/', NULL)});
my $head = $db->value(q{SELECT stream_feed_head('h/')});
ok(is_building($db), 'the creator leaves a long history to a worker');
$blocker->run(q{BEGIN; SELECT stream_append('h/1/a', '45002')});
$db->run(q{SELECT stream_append('h/1/a', '45003')});
$blocker->run('COMMIT');

is($db->text(q{SELECT data FROM stream_read_feed('h/', $1)}, $head), "45002\n45003", 'a reader from the head does not wait');
is($db->value("SELECT count(*) FROM $_"), 0, "$_ does")
  for q{stream_read_feed('h/')}, q{stream_read_feed('h/1/')}, q{stream_claim_feed('c', 'h/')};
is($db->value(q{SELECT count(*) FROM stream_read_feed('h/', stream_feed_head('h/', 0))}), 0, 'and so does a cursor that is refreshed from the start');
is($db->value(q{SELECT stream_trim_finished('h/1/a')}), 0, 'a consumer has finished nothing');
is($db->value('SELECT lag_time FROM stream_feed_consumers'), undef, 'and its lag is not known');
$db->run(q{SELECT stream_configure('h/brief/a', ttl => '1 ms')});

my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
$node->command_ok([ 'pg_dump', "--file=$dump", 'postgres' ], 'a dump is taken meanwhile');

# A user's index makes workers fail halfway, so that the last must find its place from the links.
$node->append_conf('postgresql.conf', worker_slots(6));
$db->run(q{CREATE FUNCTION gate(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		IF $1 % 1000 = 0 AND EXISTS (SELECT FROM public.closed WHERE $1 BETWEEN since AND until) THEN
			RAISE 'not yet';
		END IF;
		RETURN $1;
	END $$;
	CREATE TABLE closed (since bigint, until bigint);
	CREATE INDEX stopper ON stream_feed_links (gate(feed_seq));
	INSERT INTO closed SELECT start_seq + 25000 FROM stream_feed_catalog});
$db->run(q{SELECT stream_append_batch('later/a', array_fill('x'::text, '{11000}')), stream_create_feed('later/')});
$db->run('UPDATE closed SET until = (SELECT history_end FROM stream_feed_catalog WHERE prefix = $1)', 'h/');
$node->restart;
($db, $waiter) = map { session($node) } 1 .. 2;
my $listener = listener($node, ['streams']);
wait_until('the worker to fail', sub { (status($db)->{last_error} // '') =~ /not yet/ });
retention_pass($db);
ok(is_building($db) && stream_exists($db, 'h/brief/a'), 'a ttl waits for a consumer while the worker is failing halfway');

is($db->value(q{SELECT count(*) FROM stream_read_feed('later/', max_entries => 99999)}), 11000, 'which holds up no other feed')
  if wait_until('the other feed', sub { $db->value(q{SELECT building FROM stream_feeds WHERE prefix = 'later/'}) eq 'f' });
$listener->heard;

$waiter->start(q{CALL stream_wait_feed('{h/7/}', timeout => '1 hour')});
$waiter->wait_asleep;
$db->run('DELETE FROM closed');
is_deeply($waiter->finish, [ [ ['h/7/'] ] ], 'the end of building wakes a waiter');
ok(wait_until('an empty payload', sub { scalar grep { $_->{payload} eq '' } @{ $listener->wait_notifications } }), 'and is announced');
order_ok($db, 'each entry is numbered once, in the order of time');

$db->run('CREATE DATABASE restored');
$node->command_ok([ 'psql', '-X', '--quiet', '--set=ON_ERROR_STOP=1', "--file=$dump", 'restored' ], 'the dump is restored');
my $restored = session($node, dbname => 'restored');
$restored->wait_for(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = 'restored' AND backend_type = 'client backend'});
is($restored->sqlstate($_), '55000', "nobody waits in vain: $_") for q{SELECT stream_read_feed('h/')}, q{CALL stream_wait_feed('{h/}')};
$restored->run(q{SELECT stream_create_feed('h/')});
order_ok($restored, 'and its numbering goes on after the first write');

$db->run(q{SELECT stream_seek_feed('c', 'h/', stream_feed_head('h/'))});
wait_gone($db, 'h/brief/a');

# A feed whose row is locked holds up no later one.  A prepared transaction keeps its lock through the restart.
$node->append_conf('postgresql.conf', worker_slots(0) . 'max_prepared_transactions = 1');
$node->restart;
$db = session($node);
$db->run(q{SELECT stream_append_batch($1 || 'a', array_fill('x'::text, '{11000}')), stream_create_feed($1)}, $_) for qw(first/ second/);
$db->run(q{BEGIN; SELECT FROM stream_feed_catalog WHERE prefix = 'first/' FOR UPDATE; PREPARE TRANSACTION 'holder'});
$node->append_conf('postgresql.conf', worker_slots(6));
$node->restart;
$db = session($node);
$db->wait_for(q{SELECT NOT building FROM stream_feeds WHERE prefix = 'second/'});
is($db->value(q{SELECT count(*) FROM stream_feed_links WHERE stream = 'first/a'}), 10000, 'a worker passes over a feed whose row is locked');
$db->run(q{ROLLBACK PREPARED 'holder'});
$db->wait_for(q{SELECT NOT building FROM stream_feeds WHERE prefix = 'first/'});
is($db->value(q{SELECT count(*) FROM stream_read_feed('first/', max_entries => 99999)}), 11000, 'and another comes back to it');

done_testing();
