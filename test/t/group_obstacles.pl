# No entry, stream or role stops a group, or leaves it with work that it does not know of.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => "autovacuum = off\ndeadlock_timeout = 50ms\n" . worker_slots(0));
my ($db, $other) = map { session($node) } 1 .. 2;

sub letters { return $db->value('SELECT count(*) FROM stream_read($1, NULL, 9999)', $_[0]); }
sub last_error { return $db->value('SELECT last_error FROM stream_lag($1, $2)', @_); }

subtest 'an entry that is erased beside an acknowledgement' => sub {
	erase_beside_ack($node);
	is($db->value(q{SELECT lag FROM stream_groups WHERE group_name = 'erased'}), 200, 'counts in the lag');
	is($db->value(q{SELECT count(*) FROM stream_claim('erased', 200)}), 200, 'and is claimed');
};

subtest 'many large dead letters that cannot be written' => sub {
	$db->run(
		q{SELECT stream_create_group('large', 'large/', max_attempts => 1, dead_letters => 'dead/large');
		SELECT stream_close('dead/large');
		SELECT stream_append('large/' || n, string_agg(md5(m::text), ''))
		FROM generate_series(1, 120) n, generate_series(1, 2000) m GROUP BY n});
	is($db->value(q{SELECT count(stream_fail(claim, stream, seq, 'bad')) FROM stream_claim('large', 120)}), 120, 'fail');
	$db->run(q{CALL stream_wait_group('large'); SELECT pg_sleep(0.5)});
	$db->run(q{SELECT stream_append('large/healthy', 'x')});
	cmp_ok(buffers($db, q{CREATE TEMP TABLE got AS SELECT * FROM stream_claim('large', lease => '1 hour')}),
		'<', 1500, 'a claim does not read them all');
	is($db->text('SELECT stream FROM got'), 'large/healthy', 'and gets the healthy stream');
	is($db->value(q{SELECT retrying_streams FROM stream_groups WHERE group_name = 'large'}), 120, 'they stay owed');

	$db->run(q{SELECT stream_delete('dead/large')});
	$db->run(q{CALL stream_wait_group('large'); SELECT stream_claim('large')}) while letters('dead/large') == 0;
	cmp_ok(letters('dead/large'), '<', 120, 'once they can be written, a claim writes a share');
	wait_until('all letters', sub { take($db, 'large'); letters('dead/large') >= 120 });
	is($db->text(q{SELECT count(*), count(DISTINCT data::json ->> 'stream'), min(data::json ->> 'error') FROM stream_read('dead/large')}),
		'120|120|bad', 'and each is written once, with its own error');
};

subtest "a user's index that refuses a dead letter" => sub {
	$db->run(
		q{CREATE INDEX picky ON stream_entries (data) WHERE data LIKE '_"group": "picky"%';
		SELECT stream_create_group('picky', 'picky/', max_attempts => 1, dead_letters => 'dead/picky');
		SELECT stream_append('picky/' || s, string_agg(md5(n::text), ''))
		FROM unnest('{expires,fails}'::text[]) s, generate_series(1, 500) n GROUP BY s ORDER BY s});
	is(take($db, 'picky', q{1, '1 ms'}), 'picky/expires:1', 'a worker dies of an entry');
	is($db->value(q{SELECT stream_fail(claim, stream, seq, 'bad') FROM stream_claim('picky', 1)}), 't', 'another reports one');
	wait_until('the suspect', sub { take($db, 'picky', q{1, '1 ms'}) });
	$db->run(q{SELECT pg_sleep(0.01), stream_append_batch('picky/small', '{a,b}')});
	is(take($db, 'picky', q{1, '1 hour'}), 'picky/small:1', 'the claim that finds the last lease expired goes on');
	is(states($db, 'picky'), 'picky/expires retrying, picky/fails retrying, picky/small working', 'both streams wait');
	like(last_error('picky', 'picky/fails'), qr/^could not write the dead letter: index row .*; the error was: bad$/, 'with the reason');

	$db->run(q{DROP INDEX picky; CREATE INDEX picky ON stream_entries ((data::integer)) WHERE data LIKE '_"group": "picky"%'});
	wait_until('a retry', sub { take($db, 'picky'); last_error('picky', 'picky/fails') =~ /invalid input/ });
	like(last_error('picky', 'picky/fails'), qr/^.{1,300}; the error was: bad$/, 'a reason that quotes the letter is cut');

	$db->run('DROP INDEX picky');
	wait_until('both letters', sub { take($db, 'picky'); letters('dead/picky') == 2 });
	is(states($db, 'picky'), 'picky/small working', 'until the index is gone');
};

subtest 'dead letters need the grants of the role that set them' => sub {
	my $fail = q{SELECT stream_append('mine/1', 'x'); SELECT stream_fail(claim, stream, seq) FROM stream_claim('mine')};

	$db->run(
		q{CREATE ROLE tenant;
		SELECT stream_grant('tenant', p, 'mine/') FROM unnest('{append,consume,manage}'::text[]) p;
		SELECT stream_grant('tenant', 'append', 'audit')});
	$other->run(q{SET ROLE tenant; SELECT stream_create_group('mine', 'mine/', max_attempts => 1, dead_letters => 'audit')});
	$other->run($fail);
	is(letters('audit'), 1, 'a letter is written');

	$db->run(q{SELECT stream_revoke('tenant', 'append', 'audit')});
	$other->run($fail);
	$db->run(q{CALL stream_wait_group('mine'); SELECT stream_claim('mine')});
	is(letters('audit'), 1, 'none after the revoke, whoever claims');
	is(states($db, 'mine'), 'mine/1 retrying', 'the entry stays owed');
	like(last_error('mine', 'mine/1'), qr/no longer has the grants/, 'and says why');

	$db->run(q{SELECT stream_configure_group('mine', dead_letters => 'audit'); DROP ROLE tenant});
	wait_until('the letter', sub { take($db, 'mine'); letters('audit') == 2 });
	is(states($db, 'mine'), '', "the owner's choice needs no grant");
	$other->run('RESET ROLE');
};

for my $case ([ 'WIN1252', 'chr(129)' ], [ 'SQL_ASCII', q{convert_from('\xff', 'SQL_ASCII')} ])
{
	my ($encoding, $bad) = @$case;

	subtest "an entry of a $encoding database that UTF-8 cannot hold" => sub {
		create_database($node, lc $encoding, "ENCODING '$encoding' TEMPLATE template0");
		my $there = session($node, dbname => lc $encoding);
		my $claim = q{SELECT stream, seq, data, stream_ack(claim, stream, seq) FROM stream_claim('g')};

		$there->run(
			qq{SELECT stream_create_group('g', 'o/', max_attempts => 1), stream_create_group('inside', 'o/');
			SELECT stream_append_batch('o/1', ARRAY['a', $bad, 'c']), stream_close('o/2', 'x' || $bad),
				stream_append('o/3', 'fine')});
		is($there->text($claim), "o/1|1|a|1\no/3|1|fine|1", 'a claim gets the rest');
		is($there->text($claim), '', 'and never that entry');
		is($there->text(q{SELECT stream, state, checkpoint, attempts, last_error FROM stream_lag('g') ORDER BY 1}),
			join("\n", map { qq{$_|1|the entry cannot be sent in the claimer's encoding "UTF8"} } 'o/1|parked|1', 'o/2|parked|0'),
			'which fails as any other');

		$there->run(q{SELECT stream_configure_group('g', dead_letters => 'dead'), stream_seek_group('g', 'o/1', 1)});
		is($there->text($claim), 'o/1|3|c|1', 'with dead letters, its stream goes on');

		is($there->value(q{SELECT count(data) FROM stream_claim('inside')}), 4, 'a claim whose rows stay in the server gets it');
	};
}

subtest 'two transactions that end one claim' => sub {
	$db->run(q{SELECT stream_create_group('both', 'both/')});
	my $start = sub {
		$db->run(q{SELECT stream_append('both/1', 'x'), stream_append('both/2', 'x'), stream_append('both/3', 'x')});
		my $claim = $db->value(q{SELECT claim FROM stream_claim('both')});
		$db->run("BEGIN; SELECT stream_ack('$claim', 'both/1')");
		return $claim;
	};

	my $claim = $start->();
	$other->start('SELECT stream_release($1)', $claim);
	$other->wait_blocked;
	is($db->sqlstate("SELECT stream_ack('$claim'); COMMIT"), '00000', 'one that has acknowledged a part gets the rest');
	is($other->outcome->{state}, 'ST006', 'and the release finds the claim over');

	$claim = $start->();
	$other->run("BEGIN; SELECT stream_ack('$claim', 'both/2')");
	$other->start('SELECT stream_ack($1)', $claim);
	$other->wait_blocked;
	my @states = ($db->sqlstate('SELECT stream_ack($1)', $claim), $other->outcome->{state});
	is(join(' ', sort @states), '00000 ST006', 'of two that each have a part, one must roll back');
	$_->run('COMMIT') for $db, $other;
	is(states($db, 'both'), '', 'and the other has acknowledged all');
};

subtest 'VACUUM FULL beside the end of a wide claim' => sub {
	my ($holder, $vacuum) = map { session($node) } 1 .. 2;

	$db->run(q{SELECT stream_create_group('moved', 'moved/'), stream_append('moved/' || n, 'x') FROM generate_series(1, 20) n});
	my $claim = $db->value(q{SELECT claim FROM stream_claim('moved')});
	$holder->run('BEGIN; REINDEX TABLE stream_group_leases');
	$other->start('SELECT stream_ack($1)', $claim);
	$other->wait_blocked;
	$vacuum->start('VACUUM FULL stream_group_positions');
	$vacuum->wait_blocked;
	$holder->run('ROLLBACK');
	is($other->finish->[0][0], 20, 'moves no position that the acknowledgement has found');
	$vacuum->finish;
};

subtest 'parked streams are resumed although one was trimmed' => sub {
	$db->run(
		q{SELECT stream_create_group('parks', 'parks/', max_attempts => 1);
		SELECT stream_append_batch('parks/1', '{a,b,c}'), stream_append('parks/2', 'a');
		SELECT stream_fail(claim, stream, seq) FROM stream_claim('parks') WHERE seq = 1;
		SELECT stream_trim('parks/1', 3)});
	my $refusal = $db->attempt(q{SELECT stream_seek_group('parks', 'parks/1', 1)});
	like("$refusal->{state} $refusal->{message}", qr/^ST003 .*to stream_seek_group/s, 'a seek into what is trimmed names the way out');
	is($db->value(q{SELECT count(stream_seek_group('parks', stream, checkpoint)) FROM stream_lag('parks') WHERE state = 'parked'}),
		2, 'a seek to their own positions works');
	is(join(' ', sort split / /, take($db, 'parks')), 'parks/1:3 parks/2:1', 'both go on');
	is($db->value(q{SELECT missed FROM stream_groups WHERE group_name = 'parks'}), 2, 'and the trimmed entries count as missed');
};

subtest 'a change to a group that stays open' => sub {
	my $third = session($node);

	$other->run(q{BEGIN; SELECT stream_create_group('a', 'a/', max_attempts => 1, dead_letters => 'b/dead')});
	is($db->text(q{SELECT stream_create_group('c', 'c/', true, 1, 'a/dead'), stream_configure_group('c', 2), stream_drop_group('c')}),
		't|t|t', 'holds up no change to another');

	$db->start(q{SELECT stream_create_group('b', 'b/', max_attempts => 1, dead_letters => 'a/dead')});
	$third->run('BEGIN');
	$third->start(q{SELECT stream_create_group('a', 'elsewhere/')});
	$_->wait_blocked for $db, $third;
	$other->run('COMMIT');
	is($db->outcome->{state}, '22023', 'one that would close a circle of dead letters waits, and is refused');
	is($third->finish->[0][0], 'f', 'one of the same name waits, and finds it');
	is($db->value(q{SELECT stream_configure_group('a', 1)}), 't', 'and does not keep it locked');
	$third->run('COMMIT');

	$other->run(q{BEGIN; SELECT stream_drop_group('a')});
	$db->start(q{SELECT stream_configure_group('a', 5)});
	$third->start(q{SELECT stream_create_group('b', 'b/', max_attempts => 1, dead_letters => 'a/dead')});
	$_->wait_blocked for $db, $third;
	$other->run('COMMIT');
	is($db->finish->[0][0] . $third->finish->[0][0], 'ft', 'after a drop, the group is gone and the circle open');
};

done_testing();
