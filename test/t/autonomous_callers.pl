# Callers share a batch, but not their rights, errors, cancels or answers.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Autonomous;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => 'max_connections = 12');
my ($db, $one, $two, $three) = map { session($node) } 1 .. 4;

sub append { return "SELECT stream_append_autonomous($_[0])"; }

sub answers
{
	return [ map { $_->{rows}[0][0] // $_->{state} } map { $_->outcome } @_ ];
}

in_one_batch(
	$db,
	[ $one,   append(q{'shared', 'a', key => 'k'}) ],
	[ $two,   append(q{'shared', 'b', expected_seq => 0}) ],
	[ $three, append(q{'shared', 'c', expected_seq => 1}) ]);
is_deeply(answers($one, $two, $three),
	[ 1, 'ST002', 2 ], 'a refusal is one caller\'s');
is( $db->value(
		q{SELECT count(DISTINCT e.xmin::text) FROM stream_entries e, stream_info('shared') i
		WHERE e.stream_id = i.stream_id}),
	1,
	'the others share a commit');

in_one_batch(
	$db,
	[ $one,   append(q{'twins', 'a', key => 'k'}) ],
	[ $two,   append(q{'twins', 'a', key => 'k'}) ],
	[ $three, append(q{'twins', 'b', key => 'k'}) ]);
is_deeply(answers($one, $two, $three), [ 1, 1, 'ST005' ], 'one key in one batch');

# A user's index
$db->run(
	q{CREATE ROLE web; CREATE ROLE api; CREATE TABLE secret (n int);
	SELECT stream_grant('web', 'append', 'web/'), stream_grant('api', 'append', 'api/');
	CREATE FUNCTION obey(data text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		IF data = 'raise' THEN
			RAISE 'as %', current_user USING ERRCODE = 'P0099', DETAIL = repeat('é', 600), HINT = 'A hint.';
		ELSIF data LIKE 'SELECT %' THEN
			EXECUTE data;
		END IF;
		RETURN data LIKE 'unique%';
	END $$;
	CREATE UNIQUE INDEX obedient ON stream_entries (data) WHERE obey(data);
	CREATE FUNCTION as_api(data text) RETURNS bigint SECURITY DEFINER
	RETURN stream_append_autonomous('api/log', data);
	ALTER FUNCTION as_api OWNER TO api});

in_one_batch(
	$db,
	[ $one,   append(q{'indexed', 'before'}) ],
	[ $two,   append(q{'indexed', 'raise'}) ],
	[ $three, append(q{'indexed', 'after'}) ]);
is_deeply(answers($one, $three), [ 1, 2 ], 'an index raises for one of a batch');
my $failure = $two->outcome;
is($failure->{state}, 'P0099', 'that caller gets the error');
like(
	$failure->{message},
	qr/DETAIL:  (?:é){255}\nHINT:  A hint\.\nCONTEXT: .*obey/,
	'with its fields, cut at a character');
is(payloads($db, 'indexed'), 'before after', 'the others are there once');
is(status($db)->{last_error}, undef, 'it is no fault of the worker');

in_one_batch(
	$db,
	[ $one, append(q{'u1', 'unique'}) ],
	[ $two, append(q{'u2', 'unique'}) ]);
is_deeply(answers($one, $two), [ 1, '23505' ], 'two that exclude each other');

$one->run(q{BEGIN; SELECT stream_append('u3', 'unique too')});
$two->start(append(q{'u4', 'unique too'}));
$two->wait_blocked;
is($three->value(append(q{'u5', 'x'})), 1, 'an index waits: the writer does not');
$one->run('ROLLBACK');
is_deeply(answers($two), [1], 'the caller does');

# Roles
$one->run('SET ROLE web');
is($one->sqlstate(append(q{'api/log', 'x'})), '42501', 'SET ROLE: no grant');
is($one->sqlstate(q{SELECT stream_close_autonomous('api/log')}),
	'42501', 'nor for a close');
is($one->value(append(q{'web/log', 'x'})), 1, 'SET ROLE: a grant');
is($one->value(q{SELECT as_api('x')}), 1, 'SECURITY DEFINER: the owner\'s grant');

in_one_batch(
	$db,
	[ $one, append(q{'web/log', 'raise'}) ],
	[ $two, q{SELECT as_api('raise')} ]);
like($one->outcome->{message}, qr/as web$/m, 'an index runs as the role that is set');
like($two->outcome->{message}, qr/as api$/m, 'or as the function\'s owner');

for my $case (
	[ q{SELECT count(*) FROM public.secret},                    '42501' ],
	[ q{SELECT set_config('role', 'none', false)},              '42501' ],
	[ q{SELECT set_config('session_authorization', 'api', false)}, '42501' ],
	[ q{SELECT public.stream_append('api/log', 'x')},           '42501' ],
	[ q{SELECT public.stream_append_autonomous('web/in', 'x')}, '55006' ])
{
	is($one->sqlstate(append(q{'web/log', $1}), $case->[0]),
		$case->[1], "an index cannot $case->[0]");
}
$one->run(append(q{'web/log', $1}),
	q{SELECT set_config('search_path', 'public', false)});
is($two->sqlstate(append(q{'s', 'SELECT count(*) FROM secret'})),
	'42P01', 'what it sets does not reach the next caller');
$one->run('RESET ROLE');

is( $one->sqlstate(
		q{SET LOCAL statement_timeout = '50ms';}
		  . append(q{'slow', 'SELECT pg_sleep(3600)'})),
	'57014',
	'statement_timeout ends the wait for a slow index');
is($two->value(append(q{'slow', 'next'})), 1, 'and the writer\'s work on it');

$db->run('DROP INDEX obedient');
install_gate($db);

# Leaves the writer at the gate, with these calls taken but not yet appended.
sub behind_gate
{
	my (@calls) = @_;

	shut_gate($db);
	in_one_batch($db, [ $three, append(q{'gated', 'gate'}) ], @calls);
	return wait_worker($db, 'writer', q{wait_event = 'PgSleep'});
}

sub pass_gate
{
	open_gate($db);
	$three->finish;
	return;
}

# Cancels
$db->run(q{SELECT stream_create(name) FROM unnest('{queued, taken, racing}'::text[]) AS name});
behind_gate();
for my $caller ($one, $two)
{
	$caller->start(append("'queued', '" . $caller->pid . "'"));
	$caller->wait_asleep;
}
is(cancel($db, $one), '57014', 'a caller leaves the queue');
pass_gate();
$two->finish;
is(payloads($db, 'queued'), $two->pid, 'the one behind it stays');

for my $payload (q{'cancelled'}, q{repeat('cancelled', 1000)})
{
	behind_gate([ $one, append("'taken', $payload") ]);
	is(cancel($db, $one), '57014', 'a caller leaves a batch');
	$one->run(q{SELECT stream_append('taken', 'ordinary')});
	$one->start(append(q{'taken', 'next'}));
	$one->wait_asleep;
	pass_gate();
	$one->finish;
}
is( payloads($db, 'taken'),
	'ordinary next ordinary next',
	'its entry does not land behind its next ones');

# The writer has begun with the request, and sleeps on the stream's append lock.
shut_gate($db);
$three->start(q{SELECT stream_append('racing', 'gate')});
$db->wait_for(q{SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = $1},
	$three->pid);
my $writer;
wait_until(
	'the writer to be caught at the append lock',
	sub {
		$writer = in_one_batch($db, [ $one, append(q{'racing', 'cancelled'}) ]);
		my $is_there =
		  q{SELECT backend_xid IS NOT NULL AND wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $1};
		wait_until(
			'the writer to try',
			sub {
				($db->value($is_there, $writer) // '') eq 't'
				  || $db->value('SELECT cardinality(pg_blocking_pids($1))', $one->pid);
			});
		kill STOP => $writer;
		cancel($db, $one);
		return 1 if ($db->value($is_there, $writer) // '') eq 't';
		kill CONT => $writer;
		return 0;
	});
pass_gate();
$one->run(q{SELECT stream_append('racing', 'ordinary')});
kill CONT => $writer;
writer_pid($db);
is(payloads($db, 'racing'), 'gate ordinary', 'not even at the last moment');

# Cancelled with its entry inserted, it must not get that answer for its next call.
shut_gate($db);
in_one_batch(
	$db,
	[ $one,   append(q{'inserted', 'cancelled'}) ],
	[ $two,   append(q{'inserted', 'refused', expected_seq => 0}) ],
	[ $three, append(q{'gated', 'gate'}) ]);
$writer = wait_worker($db, 'writer', q{wait_event = 'PgSleep'});
cancel($db, $one);
$one->start(append(q{'inserted', 'next'}));
$one->wait_asleep;
ok(!$two->is_ready, 'a refusal waits for the batch that it rests on');
pass_gate();
is_deeply(answers($one, $two), [ 2, 'ST002' ], 'a cancelled call\'s answer goes nowhere');
is(payloads($db, 'inserted'), 'cancelled next', 'its entry comes first');

# A caller exits, and others come until one has its slot, in another database.
create_database($node, 'other');
my $elsewhere = session($node, dbname => 'other');
install_gate($elsewhere);
behind_gate([ $one, append(q{'orphan', 'x'}) ]);
$db->run('SELECT pg_terminate_backend($1, 60000)', $one->pid);
my @heirs;
while (my $heir = eval { session($node, dbname => 'other') })
{
	push @heirs, $heir;
}
shut_gate($elsewhere);
in_one_batch($elsewhere, map { [ $_, append(q{'heir', 'gate'}) ] } @heirs);
wait_worker($db, 'writer', q{datname = 'other' AND wait_event = 'PgSleep'});
pass_gate();
is(stream_exists($db, 'orphan'), 0, 'a caller that has exited is not served');
open_gate($elsewhere);
is_deeply(answers(@heirs), [ 1 .. @heirs ], 'its successor gets its own answer');
$db->run(
	q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
	WHERE datname = 'other' AND backend_type = 'client backend'});

# The writer exits
$one    = session($node);
$writer = behind_gate([ $one, append(q{'lost', 'taken', key => 'k'}) ]);
$two->start(append(q{'lost', 'queued'}));
$two->wait_asleep;
$db->run('SELECT pg_terminate_backend($1)', $writer);
is_deeply(
	answers($three, $one, $two),
	[ '40003', '40003', 1 ],
	'those whom a writer has taken hear that it exited; the next serves the rest');
is($one->value(append(q{'lost', 'taken', key => 'k'})), 2, 'the retry succeeds');

done_testing();
