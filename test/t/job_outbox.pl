# A transactional outbox: each committed change takes effect exactly once per
# consumer, although callers share a name, roll back and die.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node  = start_node('main');
my $admin = session($node);

$admin->run(
	q{CREATE TABLE orders (id serial PRIMARY KEY, paid boolean DEFAULT false);
	CREATE TRIGGER outbox AFTER INSERT OR UPDATE ON orders
		FOR EACH ROW EXECUTE FUNCTION stream_capture('outbox');
	CREATE TABLE effects (turn serial, consumer text, seq bigint, change jsonb);

	CREATE FUNCTION handle(name text, wait interval) RETURNS bigint
	LANGUAGE sql AS $$
		WITH handled AS (
			INSERT INTO effects (consumer, seq, change)
			SELECT name, seq, data::jsonb
			FROM stream_consume(name, 'outbox', 7, wait) RETURNING seq)
		SELECT count(*) FROM handled
	$$});

my $consumers = start_load(
	$node,
	clients => 4,
	script  => q{
BEGIN;
SELECT handle(CASE :client_id % 2 WHEN 0 THEN 'billing' ELSE 'mail' END, '20ms');
\if random(1, 5) = 1
ROLLBACK;
\else
COMMIT;
\endif
});

my $producers = start_load(
	$node,
	clients => 6,
	rate    => 1000,
	script  => q{
SET application_name = producer;
BEGIN;
INSERT INTO orders DEFAULT VALUES RETURNING id \gset
SAVEPOINT s;
UPDATE orders SET paid = true WHERE id = :id;
\if random(1, 4) = 1
ROLLBACK TO s;
\endif
\if random(1, 8) = 1
ROLLBACK;
\else
COMMIT;
\endif
});

# A third caller of each name gets hold of a batch, and dies with it.
for my $death (1 .. 20)
{
	my $victim = session($node);

	$victim->run('BEGIN');
	$victim->wait_for(q{SELECT handle($1, '1 day') > 0},
		$death % 2 ? 'billing' : 'mail');
	if ($death % 4 < 2) { $victim->disconnect; }
	else { $admin->run('SELECT pg_terminate_backend($1)', $victim->pid); }
}

$admin->wait_for('SELECT count(*) >= 1500 FROM orders');
$producers->stop;

# Their backends may still be working on a last statement.
$admin->wait_for(
	q{SELECT count(*) = 0 FROM pg_stat_activity
	WHERE application_name = 'producer'});
$admin->run(q{SELECT stream_close('outbox')});
$admin->wait_for('SELECT count(*) = 2 AND max(lag) = 0 FROM stream_consumers');
$consumers->stop;

my $changes = $admin->column(
	q{SELECT 'INSERT ' || id FROM orders
	UNION ALL SELECT 'UPDATE ' || id FROM orders WHERE paid
	UNION ALL SELECT 'end' ORDER BY 1});
my $seqs =
  $admin->column(q{SELECT seq FROM stream_read('outbox', 0, 10000000)});

for my $consumer (qw(billing mail))
{
	is_deeply(
		$admin->column(
			q{SELECT coalesce((change->>'op') || ' ' || (change#>>'{new,id}'), 'end')
			FROM effects WHERE consumer = $1 ORDER BY 1}, $consumer),
		$changes,
		"$consumer: each committed change once, and the end once");
	is_deeply(
		$admin->column(
			'SELECT seq FROM effects WHERE consumer = $1 ORDER BY turn',
			$consumer),
		$seqs,
		"$consumer: in the stream's order");
}
is($admin->value('SELECT max(turn) > count(*) FROM effects'),
	't', 'some batches were delivered again');

done_testing();
