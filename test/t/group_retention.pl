# What retention does for groups: ttl waits, sweeps, and enrolment.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $other) = map { session($node) } 1 .. 2;

sub claim { return $db->value('SELECT claim FROM stream_claim($1, $2)', $_[0], $_[1] // 100); }
sub figure { return $db->value("SELECT $_[1] FROM stream_groups WHERE group_name = \$1", $_[0]); }

sub rows_left
{
	return join ' + ', map { "(SELECT count(*) FROM stream_group_$_)" } @_;
}

subtest 'ttl waits for a group' => sub {
	$db->run(q{SELECT stream_create_group('g', 'o/'), stream_create_group('h', 'o/both')});
	$db->run(q{SELECT stream_create(s, ttl => '50 ms'), stream_append(s, 'x') FROM unnest('{o/a,o/both}'::text[]) s});
	retention_pass($db, '100 ms');
	ok(stream_exists($db, 'o/a'), 'that has not seen the stream');
	my $claim = claim('g');
	retention_pass($db);
	ok(stream_exists($db, 'o/a'), 'or has only claimed it');

	$other->run(q{BEGIN; SELECT stream_append('o/a', 'never')});
	$db->run('SELECT stream_ack($1)', $claim);
	$other->run('ROLLBACK');
	wait_gone($db, 'o/a');
	ok(stream_exists($db, 'o/both'), 'for every group');
	$db->run(q{SELECT stream_drop_group('h')});
	wait_gone($db, 'o/both');
	wait_swept($db);
	is(figure('g', 'missed'), 0, 'then the stream goes, and nothing is missed');
	$db->wait_for('SELECT ' . rows_left(qw(markers positions catalog enrolments)) . ' = 1');
	pass('no row of the streams or of the dropped group is left');
};

subtest 'what retention writes and removes' => sub {
	$db->run(q{SELECT stream_create('o/idle', idle_timeout => '20 ms')});
	$db->run(q{CALL stream_wait_group('g')});
	is($db->text(q{SELECT end_status, stream_ack(claim) FROM stream_claim('g')}), 'abandoned|1', '"abandoned" reaches the group');

	$db->run(q{SELECT stream_create('o/capped', max_entries => 2), stream_append_batch('o/capped', '{1,2,3,4,5}')});
	wait_first_seq($db, 'o/capped', 4);
	my $claim = claim('g', 1);
	is(figure('g', 'missed'), 3, 'max_entries does not wait, and is counted');

	$db->run(q{SELECT stream_append_batch('o/unseen', '{1,2}'), stream_delete('o/unseen'), stream_delete('o/capped')});
	retention_pass($db);
	is($db->value('SELECT stream_ack($1)', $claim), 1, 'a claim outlives the entries of its deleted stream');
	wait_swept($db);
	is(figure('g', 'missed'), 6, 'the sweep counts what was not delivered');
	is($db->value('SELECT ' . rows_left(qw(markers positions))), 1, 'and leaves only the idle stream\'s position');
};

subtest 'a claim that is older than an append and its trim' => sub {
	$db->run(q{SELECT stream_create_group('stale', 's/'), stream_append('s/a', 'x')});
	$db->run('SELECT stream_ack($1)', claim('stale'));
	$db->wait_for('SELECT ' . rows_left('enrolments') . ' = 0');

	$db->run('SELECT pg_advisory_lock(1)');
	$other->start(q{SELECT FROM (SELECT 'stale' || pg_advisory_xact_lock(1)::text AS name OFFSET 0) n, stream_claim(name)});
	$other->wait_blocked;
	$db->run(q{SELECT stream_append('s/a', 'y'), stream_trim('s/a', 3)});
	$db->run('SELECT pg_advisory_unlock(1)');
	$other->finish;
	is(figure('stale', 'missed'), 1, 'leaves the miss counted');

	claim('stale');
	$db->run(q{SELECT stream_configure('s/a', ttl => '1 ms')});
	wait_gone($db, 's/a');
	pass('and ttl does not wait for ever');
};

subtest 'enrolment' => sub {
	$db->run(q{SELECT count(stream_append_batch('m/' || n, '{1,2}')) FROM generate_series(1000, 3499) n});
	$db->run(q{SELECT stream_configure('m/3497', ttl => '1 hour')});

	# In the creating transaction the worker cannot help.
	$db->run(q{BEGIN; SELECT stream_create_group('m', 'm/')});
	is(figure('m', 'lag'), 5000, 'the lag counts streams that it has not reached');
	$db->run(q{SELECT stream_trim('m/3499', 2), stream_delete('m/3498')});
	is(figure('m', q{lag || ' ' || missed}), '4997 3', 'and so does missed');
	$db->run(q{SELECT stream_configure('m/3497', ttl => '1 ms')});
	$db->run('COMMIT');

	$other->run('BEGIN');
	my $held = $other->value(q{SELECT count(*) FROM stream_claim('m', 2400)});
	my $total = 0;
	while (my $claim = claim('m', 500)) { $total += $db->value('SELECT stream_ack($1)', $claim); }
	is($total, 4997 - $held, 'an open claim keeps nobody from the other streams');
	$other->run('ROLLBACK');
	while (my $claim = claim('m', 500)) { $total += $db->value('SELECT stream_ack($1)', $claim); }
	is($total . ' ' . figure('m', q{lag || ' ' || missed}), '4997 0 3', 'every entry comes once');

	$db->run(q{SELECT stream_create_group('quiet', 'm/', from_start => false), stream_create_group('all', 'm/')});
	$db->wait_for('SELECT ' . rows_left('enrolments') . ' = 0');
	is(figure('quiet', 'lag') . ' ' . figure('all', 'ready_streams'),
		'0 ' . $db->value(q{SELECT count(*) FROM stream_list('m/')}), 'the worker finishes it without a claim');
};

subtest 'without from_start, a group begins at the oldest open append' => sub {
	$other->run('SET track_activities = off');
	$other->run('BEGIN; SELECT pg_current_xact_id()');
	$db->run(q{SELECT stream_append('n/old', 'x')});
	$db->run(q{SELECT stream_create_group('idle', 'n/', from_start => false)});
	$other->run(q{SELECT stream_append('n/open', 'x')});
	$db->run(q{SELECT stream_create_group('writing', 'n/', from_start => false)});
	$other->run('COMMIT');
	is($db->text('SELECT stream FROM stream_claim($1)', $_), 'n/open', "beside an older transaction that is $_") for qw(idle writing);
};

is_deeply(complaints($node, 0), [], 'the log has no complaint');

done_testing();
