# A wait and its caller: a client that is gone, and a statement that reads tables.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my ($db, $worker, $locker) = map { session($node) } 1 .. 3;

sub wait_ended
{
	my ($session) = @_;
	return $db->wait_for('SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $session->pid);
}

for my $call (
	q{SELECT stream_read('jobs', wait => '1 hour')},
	q{SELECT stream_read_many('{jobs}', wait => '1 hour')},
	q{SELECT stream_consume('c', 'jobs', wait => '1 hour')},
	q{CALL stream_wait('{jobs}', timeout => '1 hour')})
{
	my $client = session($node);

	$client->start($call);
	$client->wait_asleep;
	$client->disconnect;
	wait_ended($client);
	pass("a closed socket ends $call");
}

# The entry comes before the next check is due.
{
	my $client = session($node);

	$client->start(q{SELECT stream_consume('c', 'jobs', wait => '1 hour')});
	$client->wait_asleep;
	$client->disconnect;
	$db->run(q{SELECT stream_append('jobs', 'mine')});
	wait_ended($client);
	is($db->text(q{SELECT data FROM stream_consume('c', 'jobs')}),
		'mine', 'nothing is acknowledged for a client that is gone');
}

$db->run('CREATE TABLE orders AS SELECT 0 AS id; CREATE TABLE invoices (id integer)');
my $next_order = 0;

sub place_order
{
	$next_order++;
	return $db->run("INSERT INTO orders VALUES ($next_order); SELECT stream_append('outbox', '$next_order')");
}

sub invoices { return $db->value('SELECT count(*) FROM invoices WHERE id = $1', $next_order); }

my $BILL = q{INSERT INTO invoices SELECT o.id
	FROM stream_consume('billing', 'outbox', wait => %s) e JOIN orders o ON o.id = e.data::int};

$worker->start(sprintf $BILL, q{'1 hour'});
$worker->wait_asleep;
place_order();
$worker->finish;
$worker->run(sprintf $BILL, q{'1 ms'});
is(invoices(), 1, 'an order that commits during the wait is billed by the next run');

# The statement has its snapshot, and is held up before the consume begins.
$locker->run('BEGIN; SELECT pg_advisory_xact_lock(1)');
$worker->start(sprintf $BILL, q{(SELECT '0'::interval FROM pg_advisory_xact_lock(1))});
$worker->wait_blocked;
place_order();
$locker->run('COMMIT');
$worker->finish;
$worker->run(sprintf $BILL, q{'0'});
is(invoices(), 1, 'and so is one that commits after the snapshot of a call that does not wait');

$worker->start(
	qq{SELECT e.seq, o.id FROM stream_read('outbox', $next_order, wait => '1 hour') e
	LEFT JOIN orders o ON o.id = e.data::int});
$worker->wait_asleep;
place_order();
is_deeply($worker->finish, [], 'a read beside a table returns no entry that is newer than it');

$db->run(q{SELECT stream_consume('billing', 'outbox'); CREATE VIEW events AS
	SELECT * FROM stream_consume('billing', 'outbox', wait => '1 hour')});
for my $statement (
	'INSERT INTO invoices SELECT data::int FROM events',
	'WITH billed AS (INSERT INTO invoices SELECT data::int FROM events RETURNING id) TABLE billed')
{
	$worker->start($statement);
	$worker->wait_asleep;
	place_order();
	$worker->finish;
	is(invoices(), 1, "with no table to read, the wait delivers: $statement");
}

my $EVENTS = q{SELECT data::int FROM stream_consume('billing', 'outbox', wait => w)};
$db->run(
	qq{CREATE FUNCTION find_order(n int) RETURNS int STABLE RETURN (SELECT id FROM orders WHERE id = n);
	CREATE FUNCTION in_sql(w interval) RETURNS SETOF int BEGIN ATOMIC $EVENTS; END;
	CREATE FUNCTION in_plpgsql(w interval) RETURNS SETOF int LANGUAGE plpgsql AS \$\$ BEGIN RETURN QUERY $EVENTS; END \$\$;
	CREATE FUNCTION nested(w interval) RETURNS SETOF int BEGIN ATOMIC SELECT * FROM in_plpgsql(w); END;
	CREATE FUNCTION stable(w interval) RETURNS int STABLE LANGUAGE plpgsql AS \$\$ BEGIN RETURN ($EVENTS); END \$\$;
	CREATE FUNCTION next_event(w interval) RETURNS int LANGUAGE plpgsql AS \$\$ BEGIN RETURN ($EVENTS); END \$\$});
for my $query (
	q{SELECT find_order(data::int) FROM stream_consume('billing', 'outbox', wait => %s)},
	q{SELECT o FROM stream_consume('billing', 'outbox', wait => %s), find_order(data::int) o},
	'SELECT find_order(e) FROM in_sql(%s) e',
	map { "SELECT id FROM $_(%s) e JOIN orders ON id = e" } qw(in_sql in_plpgsql nested stable))
{
	$worker->start(sprintf "INSERT INTO invoices $query", q{'1 hour'});
	$worker->wait_asleep;
	place_order();
	$worker->finish;
	$worker->run(sprintf "INSERT INTO invoices $query", q{'0'});
	is(invoices(), 1, "no order is lost to a function: $query");
}

# The function's own statement begins after the order, and the join's before it.
$db->run(
	q{SELECT stream_create_group('g', 'outbox'); SELECT stream_ack(claim) FROM stream_claim('g') GROUP BY claim;
	CREATE FUNCTION claimed(interval) RETURNS SETOF int BEGIN ATOMIC SELECT data::int FROM stream_claim('g'); END});
for my $function (qw(claimed in_sql))
{
	my $bill = "INSERT INTO invoices SELECT id FROM $function((SELECT '0'::interval FROM pg_advisory_xact_lock(1))) e JOIN orders ON id = e";

	$locker->run('BEGIN; SELECT pg_advisory_xact_lock(1)');
	$worker->start($bill);
	$worker->wait_blocked;
	place_order();
	$locker->run('COMMIT');
	$worker->finish;
	$worker->run($bill);
	is(invoices(), 1, "nor to one that does not wait: $function");
}

for my $query ('SELECT * FROM in_sql(%s)', 'SELECT * FROM stable(%s)', 'SELECT next_event(%s) FROM orders WHERE id = 0')
{
	$worker->start(sprintf $query, q{'1 hour'});
	$worker->wait_asleep;
	place_order();
	is_deeply($worker->finish, [ [$next_order] ], "where no table can be joined to it, the wait delivers: $query");
}

# A loop that the snapshot of the outer statement keeps from ever getting its entry.
for ([ VOLATILE => '', 'LEFT JOIN orders ON id = e' ], [ STABLE => ', orders', '' ])
{
	my ($volatility, $inner_join, $outer_join) = @$_;

	$db->run(
		qq{CREATE OR REPLACE FUNCTION looping(w interval) RETURNS SETOF int $volatility LANGUAGE plpgsql AS \$\$
		BEGIN LOOP RETURN QUERY $EVENTS $inner_join; EXIT WHEN FOUND; END LOOP; END \$\$});
	$worker->start("SELECT e FROM looping('1 hour') e $outer_join");
	$worker->wait_asleep;
	place_order();
	is($worker->outcome->{state}, '0A000', "a $volatility function that would loop for ever is refused");
	is($db->value(q{SELECT data FROM stream_consume('billing', 'outbox')}), $next_order, 'and the entry is kept');
}

done_testing();
