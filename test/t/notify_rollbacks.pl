# A rollback is silent, unless it releases entries that committed behind it.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', conf => 'max_prepared_transactions = 2');
my ($slow, $fast) = map { session($node) } 1 .. 2;
my $listener = listener($node, ['streams']);

sub readable
{
	my ($stream) = @_;
	return $fast->value(q{SELECT string_agg(data, ' ') FROM stream_read($1)},
		$stream);
}

sub start_stream
{
	my ($stream) = @_;
	$fast->run(q{SELECT stream_append($1, 'first')}, $stream);
	$listener->heard;
	return;
}

subtest 'plain rollbacks' => sub {
	start_stream('old');
	for my $call (
		q{stream_append('new', 'x')},
		q{stream_append('old', 'x')},
		q{stream_append_batch('old', '{x,y}')},
		q{stream_close('old')},
		q{stream_delete('old')})
	{
		$slow->run("BEGIN; SELECT $call");
		is($listener->announced, '', "$call: nothing while it is open");
		$slow->run('ROLLBACK');
		is($listener->announced, '', "$call: nothing after its rollback");
	}
};

subtest 'subtransactions' => sub {
	$slow->run(
		q{BEGIN;
		SELECT stream_append('before', 'x'), stream_append('both', 'x');
		SAVEPOINT outer_one;
		SELECT stream_append('undone', 'x'), stream_append('both', 'x');
		SELECT stream_append('redone', 'x'), stream_append('old', 'x');
		SAVEPOINT inner_one;
		SELECT stream_append('released_then_undone', 'x');
		RELEASE inner_one;
		ROLLBACK TO outer_one;
		SELECT stream_append('redone', 'x');
		SAVEPOINT last_one;
		SELECT stream_append('released', 'x');
		RELEASE last_one;
		COMMIT});
	is( $listener->announced,
		'before both redone released',
		'a commit announces the streams that kept an entry');

	$slow->run(
		q{BEGIN; SAVEPOINT s; SELECT stream_append('old', 'x'); RELEASE s;
		ROLLBACK});
	is($listener->announced, '', 'a released savepoint shares the rollback');

	$slow->run(
		q{BEGIN; SELECT stream_append('old', 'mine');
		SAVEPOINT s; SELECT stream_append('old', 'x'); ROLLBACK TO s});
	is($listener->announced, '', 'own open entries are not worth a wake-up');
	$slow->run('ROLLBACK');
};

# Each ends an open append, made in a savepoint inside a savepoint.
my %endings = (
	'rollback'          => sub { $slow->run('ROLLBACK') },
	'inner savepoint'   => sub { $slow->run('ROLLBACK TO inner_one') },
	'outer savepoint'   => sub { $slow->run('ROLLBACK TO outer_one') },
	'released and then' =>
	  sub { $slow->run('RELEASE inner_one; ROLLBACK TO outer_one') },
	'error'           => sub { $slow->attempt('SELECT 1 / 0') },
	'refused prepare' => sub { $slow->attempt(q{PREPARE TRANSACTION 'p'}) },
	'disconnect'      => sub {
		my $pid = $slow->pid;
		$slow = session($node);
		$fast->wait_for(
			'SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $pid);
	},
);

for my $stream (sort keys %endings)
{
	start_stream($stream);
	$slow->run('BEGIN; SAVEPOINT outer_one; SAVEPOINT inner_one');
	$slow->run(q{SELECT stream_append($1, 'lost')},   $stream);
	$fast->run(q{SELECT stream_append($1, 'behind')}, $stream);
	$listener->heard;
	is(readable($stream), 'first', "$stream: the later entry is held back");

	$endings{$stream}->();
	is($listener->announced, $stream, "$stream: its release is announced");
	is(readable($stream), 'first behind', "$stream: and it can be read");
	$slow->run('ROLLBACK');
}

subtest 'a release beyond the entry next in line' => sub {
	my $other = session($node);

	start_stream('chain');
	$slow->run(q{BEGIN; SELECT stream_append('chain', 'lost')});
	$other->run(q{BEGIN; SELECT stream_append('chain', 'lost too')});
	$fast->run(q{SELECT stream_append('chain', 'behind')});
	$slow->run(q{SELECT stream_append('chain', 'lost as well')});
	$other->run('ROLLBACK');
	$listener->heard;

	$slow->run('ROLLBACK');
	is($listener->announced, 'chain',        'is announced');
	is(readable('chain'),    'first behind', 'and can be read');
};

subtest 'a commit and a rollback in one tick' => sub {
	start_stream($_) for qw(commit_first rollback_first rollback_only);

	my $release = stall_notifier($node);
	$slow->run(
		q{BEGIN; SELECT stream_append('commit_first', 'x'); COMMIT;
		BEGIN;
		SELECT stream_append('commit_first', 'x'),
			stream_append('rollback_first', 'x'),
			stream_append('rollback_only', 'x');
		ROLLBACK;
		SELECT stream_append('rollback_first', 'x')});
	$release->();
	is( $listener->announced,
		'commit_first rollback_first stall',
		'the commit counts, in either order');
};

subtest 'PREPARE TRANSACTION' => sub {
	start_stream('prepared');
	for my $call (
		q{stream_append('prepared', 'x')},
		q{stream_append_batch('prepared', '{x}')},
		q{stream_close('prepared')},
		q{stream_touch('prepared')},
		q{stream_create('unprepared')},
		q{stream_configure('prepared', ttl => '1 day')},
		q{stream_trim('prepared', 2)},
		q{stream_delete('prepared')},
		q{stream_consume('c', 'prepared')},
		q{stream_notify('streams', 'prepared')})
	{
		is($slow->sqlstate("BEGIN; SELECT $call; PREPARE TRANSACTION 'p'"),
			'0A000', "is refused after $call");
	}
	is($fast->value('SELECT count(*) FROM pg_prepared_xacts'),
		0, 'none was prepared');
	is(readable('prepared'), 'first', 'nothing was written');
	is($listener->announced, '',      'nothing was announced');

	is( $slow->sqlstate(
			q{BEGIN; SELECT stream_read('prepared'); PREPARE TRANSACTION 'p'}),
		'00000',
		'is allowed after a read, in the same session');
	$fast->run(q{COMMIT PREPARED 'p'});
};

done_testing();
