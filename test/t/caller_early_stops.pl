# Cursors, row limits of drivers, and commits lose no row of stream_consume.
# test/pgtap/caller_early_stops.sql has the shapes of plans, for stream_claim too.

use strict;
use warnings;

use IO::Socket::UNIX;
use StreamsTest;
use Test::More;

my $node = start_node('main');
my $db   = session($node);
my $ALL  = q{SELECT seq FROM stream_consume('c', 's')};

$db->run(
	q{SELECT stream_append_batch('s', '{a,b,c,d,e}'), stream_seek('c', 's', 0);
	CREATE TABLE sink (seq bigint);
	CREATE FUNCTION lazy() RETURNS SETOF bigint BEGIN ATOMIC } . "$ALL; END");

# Returns the checkpoint, and puts it back.
sub acknowledged
{
	my $checkpoint = $db->value('SELECT checkpoint FROM stream_consumers');

	$db->run(q{SELECT stream_seek('c', 's', 0)});
	return $checkpoint;
}

# Runs statements one by one.  Returns those that failed, each with its SQLSTATE, and then the checkpoint.
sub outcome
{
	my (@statements) = @_;
	my @failed = grep { !/: 00000$/ } map { (split ' ')[0] . ': ' . $db->sqlstate($_) } @statements;

	return join ', ', @failed, acknowledged();
}

subtest 'cursors' => sub {
	my @open   = ('BEGIN', "DECLARE k SCROLL CURSOR FOR $ALL");
	my @held   = ('BEGIN', "DECLARE k CURSOR WITH HOLD FOR $ALL");
	my @sorted = ('BEGIN', "DECLARE k SCROLL CURSOR FOR $ALL ORDER BY 1");

	is(outcome(@open, 'FETCH 2 k', 'FETCH 3 k', 'CLOSE k', 'COMMIT'), 5, 'every row is fetched');
	is(outcome(@open, 'FETCH 2 k', 'FETCH PRIOR k', 'FETCH ALL k', 'FETCH FIRST k', 'MOVE 2 k', 'COMMIT'), 5, 'some of them twice');
	is(outcome(@open, 'COMMIT'), 0, 'none is');
	is(outcome(@open, 'FETCH 4 k', 'CLOSE k', 'COMMIT'), 'CLOSE: 0A000, 0', 'closed early');
	is(outcome(@open, 'FETCH 4 k', 'COMMIT'), 'COMMIT: 0A000, 0', 'left open');
	is(outcome(@open, 'FETCH 4 k', 'ROLLBACK'), 0, 'rolled back');
	is(outcome(@sorted, 'FETCH 3 k', 'FETCH FIRST k', 'FETCH 2 k', 'COMMIT'), 'COMMIT: 0A000, 0', 'a row that is fetched again counts once');
	is(outcome('BEGIN', q{DECLARE k CURSOR FOR SELECT stream_consume('c', 's', n), generate_series(1, 4) FROM (VALUES (1), (4)) v (n)}, 'FETCH 5 k', 'COMMIT'),
		'COMMIT: 0A000, 0', 'the padding beside another function counts for nothing');
	is(outcome(@open, 'MOVE 1 k', 'COMMIT'), 'MOVE: 0A000, 0', 'MOVE');
	is(outcome(@open, 'FETCH ABSOLUTE 5 k', 'COMMIT'), 'FETCH: 0A000, 0', 'a FETCH that passes over rows');
	is(outcome(@held, 'FETCH 1 k', 'COMMIT'), 'COMMIT: 0A000, 0', 'WITH HOLD');
	is(outcome($held[1]), 'DECLARE: 0A000, 0', 'WITH HOLD in autocommit');
	is(outcome(@held, 'FETCH 5 k', 'COMMIT', 'CLOSE k'), 5, 'WITH HOLD, fetched before the commit');
};

subtest 'subtransactions' => sub {
	my @open = ('BEGIN', "DECLARE k CURSOR FOR $ALL");

	is(outcome(@open, 'FETCH 1 k', 'SAVEPOINT p', 'CLOSE k', 'ROLLBACK TO p', 'COMMIT'),
		'CLOSE: 0A000, COMMIT: 0A000, 0', 'catching the error does not undo an earlier call');
	is(outcome(@open, 'FETCH 1 k', 'SAVEPOINT p', 'CLOSE k', 'ROLLBACK TO p', 'FETCH 1 k', 'ROLLBACK'),
		'CLOSE: 0A000, FETCH: 55000, 0', 'nor bring the cursor back');
	is(outcome('BEGIN', "DECLARE k CURSOR FOR SELECT 1 / (2 - seq) FROM ($ALL) q", 'FETCH 1 k', 'SAVEPOINT p', 'FETCH 1 k', 'ROLLBACK TO p', 'COMMIT'),
		'FETCH: 22012, COMMIT: 0A000, 0', 'a cursor that fails half-way');
	is(outcome(@open, 'SAVEPOINT p', 'FETCH 1 k', 'ROLLBACK TO p', 'COMMIT'), 0, 'a call that is rolled back owes nothing');
	is(outcome(@open, 'SAVEPOINT p', 'FETCH 1 k', 'RELEASE p', 'SAVEPOINT q', 'ROLLBACK TO q', 'COMMIT'),
		'COMMIT: 0A000, 0', 'one that is released does');
	is(outcome('BEGIN', 'SAVEPOINT p', "$ALL OFFSET 1", 'ROLLBACK TO p', "$ALL LIMIT 2", 'COMMIT'),
		'SELECT: 0A000, 2', 'a refused statement can be put right');
	is(outcome('BEGIN', 'DECLARE k CURSOR FOR SELECT lazy()', 'FETCH 1 k', 'SAVEPOINT p', 'CLOSE k', 'ROLLBACK TO p', 'COMMIT'),
		'COMMIT: 0A000, 0', 'a cursor over a SQL function that is left half-way');
};

subtest 'functions and procedures' => sub {
	my $loop = "DO \$\$ DECLARE x bigint; BEGIN FOR x IN $ALL LOOP %s; END LOOP; END \$\$";

	is(outcome('SELECT lazy() LIMIT 1'), 'SELECT: 0A000, 0', 'a LIMIT over a SQL function in the select list');
	is(outcome(sprintf $loop, 'EXIT WHEN x = 4'), 'DO: 0A000, 0', 'a loop that is left early');
	is(outcome(sprintf $loop, 'EXIT WHEN x = 5'), 5, 'a loop that is left at the last row');
	is(outcome(sprintf $loop, 'COMMIT'), 5, 'a loop that commits');
};

# DBD::Pg cannot give Execute a row count, so this speaks the protocol itself.
my $socket = IO::Socket::UNIX->new(Peer => $node->host . '/.s.PGSQL.' . $node->port) or die "could not connect: $!";

sub message { my ($type, $body) = @_; return $type . pack('N', 4 + length $body) . $body; }
sub bind_query { return message('P', "\0$_[0]\0\0\0") . message('B', "\0" x 8); }
sub fetch_rows { return message('E', "\0" . pack 'N', $_[0]); }

# Sends messages and a Sync.  Returns the SQLSTATEs of the errors.
sub exchange
{
	my (@messages) = @_;

	print {$socket} @messages, message('S', '');
	return errors_until_ready();
}

sub errors_until_ready
{
	my @errors;

	while (read $socket, my $header, 5)
	{
		my ($type, $length) = unpack 'aN', $header;

		read $socket, my $body, $length - 4;
		return @errors if $type eq 'Z';
		push @errors, $body =~ /\0C(\w{5})\0/ if $type eq 'E';
	}
	die 'the server closed the connection';
}

sub limited
{
	my ($query, @counts) = @_;
	return join ', ', exchange(bind_query($query), map { fetch_rows($_) } @counts), acknowledged();
}

print {$socket} message('', pack('N', 3 << 16) . join "\0", user => $db->value('SELECT user'), database => 'postgres', '', '');
errors_until_ready();

subtest "a driver's row limit" => sub {
	my $modifying = "WITH i AS (INSERT INTO sink VALUES (0)) $ALL";

	exchange(bind_query("PREPARE everything AS $ALL"), fetch_rows(0));
	for my $query ($ALL, "$ALL ORDER BY 1", $modifying, 'EXECUTE everything')
	{
		is(limited($query, 4), '0A000, 0', "too low: $query");
		is(limited($query, 5), 5, 'just enough');
		is(limited($query, 2, 2, 2), 5, 'fetched in parts');
	}
	is(limited("SELECT count(*) FROM ($ALL) q", 1), 5, 'over an aggregate');
	is(limited("INSERT INTO sink $ALL RETURNING seq", 1), 5, 'over rows that were inserted');
	is(limited("WITH q AS ($ALL), i AS (INSERT INTO sink TABLE q) TABLE q", 1), 5, 'also by a WITH');

	for my $query ('EXECUTE everything', 'FETCH ALL k')
	{
		for ([ 4 => '0A000, 0' ], [ 5 => 5 ])
		{
			my ($count, $expected) = @$_;
			my @begin  = map { (bind_query($_), fetch_rows(0)) } 'BEGIN', "DECLARE k CURSOR FOR $ALL";
			my @named  = (message('P', "\0$query\0\0\0"), message('B', 'named' . "\0" x 8), message('E', "named\0" . pack 'N', $count));
			my @errors = exchange(@begin, @named, bind_query('COMMIT'), fetch_rows(0));

			is(join(', ', @errors, acknowledged()), $expected, "$count rows of $query in a named portal");
		}
	}

	for ([ COMMIT => '0A000, 0' ], [ ROLLBACK => 0 ])
	{
		exchange(bind_query('BEGIN'), fetch_rows(0), bind_query($ALL), fetch_rows(1));
		is(limited($_->[0], 0), $_->[1], "in a transaction block, then $_->[0]");
		is(limited($ALL, 0), 5, 'which ends it');
	}
};

# This needs the protocol too: statements before one Sync share a transaction.
is_deeply(
	[   exchange(
			map { (bind_query($_), fetch_rows(0)) } q{SELECT set_config('my.setting', '1', true), count(*) FROM sink},
			q{CALL stream_wait('{never}', timeout => '5 ms')},
			q{SELECT current_setting('my.setting')::int})
	],
	[],
	'a wait ends nothing of the statements before it in a pipeline');

done_testing();
