# stream_stats and stream_retention.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

# Retention cannot run at first.
my $node = start_node('main', conf => $FAST_RETENTION . worker_slots(0));
my $db   = session($node);

$db->run(
	q{CREATE ROLE monitor IN ROLE pg_monitor; CREATE ROLE tenant; CREATE ROLE stranger;
	SELECT stream_grant('tenant', 'read', 'a/1'), stream_grant('tenant', 'consume', 'a/3'),
		stream_grant('tenant', 'append'), stream_grant('tenant', 'manage');
	SELECT stream_append_batch('a/1', '{x,y,z}'), stream_trim('a/1', 2),
		stream_append('a/2', 'x'), stream_close('a/2', 'failed'),
		stream_append('a/3', 'x'), stream_trim('a/3', 2),
		stream_create('a'), stream_create('b')});

sub as_role
{
	my ($role, $sql) = @_;

	$db->run("SET ROLE $role");
	my $result = $db->text($sql);
	$db->run('RESET ROLE');
	return $result;
}

sub names
{
	my ($arguments, $role) = @_;
	return as_role($role // 'NONE',
		"SELECT string_agg(stream, ' ') FROM stream_stats($arguments)");
}

is( $db->text(
		q{SELECT stream, first_seq, last_seq, end_status, last_entry_at IS NULL FROM stream_stats()}
	),
	"a||0||t\na/1|2|3||f\na/2|1|2|failed|f\na/3||1||t\nb||0||t",
	'empty, trimmed and closed streams');
is( $db->value(
		q{SELECT (s.stream_id, last_entry_at) = (r.stream_id, created_at)
		FROM stream_stats('a/2') AS s, stream_read('a/2', 1) AS r}),
	't',
	'the id, and the time of the last entry');

is(names(q{'a/'}),                    'a/1 a/2 a/3', 'a prefix');
is(names(q{max_streams => 2}),        'a a/1',       'a first page');
is(names(q{'', 'a/1', 2}),            'a/2 a/3',     'the next');
is(names(q{'a/', after => 'a/25'}),   'a/3',         'after a name that does not exist');
is(names(q{'a/1', after => ''}),      'a/1',         'after one before the prefix');
is(names(q{'a/', after => 'a0'}),     '',            'or behind it');
is(names(q{}, 'monitor'), 'a a/1 a/2 a/3 b', 'pg_monitor sees every stream');
is(as_role('monitor', 'SELECT count(*) FROM stream_list()'),
	0, 'which gives it no metadata');
is(names(q{max_streams => 2}, 'tenant'),
	'a/1 a/3', 'others get full pages of what they may read or consume');
is(names(q{}, 'stranger'), '', 'and nothing without a grant');
is($db->sqlstate("SELECT stream_stats($_->[0])"), $_->[1], "refused: $_->[0]")
  for [ 'NULL', '22004' ], [ q{E'\n'}, '22023' ],
  [ 'max_streams => 0', '22023' ], [ 'max_streams => NULL', '22023' ];

{
	my $other = session($node);

	$other->run(q{BEGIN; SELECT stream_append('b', 'x'), stream_create('c')});
	is($db->text(q{SELECT stream, last_seq FROM stream_stats(after => 'a0')}),
		'b|0', 'what is open does not show');
	$other->run('ROLLBACK');
}

{
	my $rows_read = q{SELECT pg_stat_get_xact_tuples_returned('stream_catalog_name'::regclass)};

	$db->run(
		q{BEGIN; SELECT count(stream_create('n/' || n)) FROM generate_series(1000, 1999) AS n}
	);
	my $before = $db->value($rows_read);
	is(names(q{'n/', 'n/1500', 2}), 'n/1501 n/1502', 'a page among many');
	cmp_ok($db->value($rows_read) - $before, '<=', 3, 'reads no other streams');
	$db->run('ROLLBACK');
}

my $overdue = 'SELECT overdue_streams FROM stream_retention';

$db->run(q{SELECT stream_create('later', ttl => '1 hour')});
is($db->text('TABLE stream_retention'), '0|', 'nothing is overdue');

# Two writers that do not see each other's request
{
	my $other = session($node);

	$db->run(q{SELECT stream_create('a/1/capped', max_entries => 1)});
	$other->run(q{BEGIN; SELECT stream_append('a/1/capped', 'x')});
	$db->run(q{SELECT stream_append('a/1/capped', 'y')});
	$other->run('COMMIT');
	is($db->value($overdue), 1, 'a stream that asks for a trim counts once');
	$db->wait_for(q{SELECT oldest_overdue_age > '50 ms' FROM stream_retention});

	$db->run(q{SELECT stream_configure('a/1/capped', max_entries => 1)});
	is($db->value($overdue), 1, 'also if it is due as well');
}

$db->run(
	q{SELECT stream_create('expired', ttl => '1 us'), stream_delete('b');
	UPDATE stream_catalog SET due_at = now() - interval '1 hour' WHERE name = 'expired'}
);
my $summary =
  q{SELECT overdue_streams, date_trunc('minute', oldest_overdue_age) FROM stream_retention};
is(as_role($_->[0], $summary), $_->[1], "expired and deleted streams, for $_->[0]")
  for [ 'NONE', '3|01:00:00' ], [ 'monitor', '3|01:00:00' ],
  [ 'tenant', '1|00:00:00' ], [ 'stranger', '0|' ];

$node->append_conf('postgresql.conf', worker_slots(2));
$node->restart;
$db = session($node);
$db->wait_for('SELECT overdue_streams = 0 FROM stream_retention');
is(kept($db, 'a/1/capped'), '2', 'the count falls to 0 when the work is done');

done_testing();
