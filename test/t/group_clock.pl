# Groups on a server whose clock is set back, while it runs and while it is down.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Clock;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

plan skip_all => 'needs libfaketime' unless can_set_clock();

my $node = new_node('main', conf => worker_slots(0));

sub start_server
{
	start_with_clock($node);
	return session($node);
}

# Leaves one stream new, one with entries left after a claim, and two put off.
sub prepare
{
	my ($db, $group) = @_;

	$db->run(qq{SELECT stream_create_group('$group', '$group/')});
	$db->run(qq{SELECT stream_append('$group/failed', 'x')});
	$db->run(qq{SELECT stream_fail(claim, stream, seq, retry_in => '1 min') FROM stream_claim('$group')});
	$db->run(qq{SELECT stream_append('$group/released', 'x')});
	$db->run(qq{SELECT stream_release(claim, '1 min') FROM stream_claim('$group')});
	$db->run(qq{SELECT stream_append_batch('$group/begun', '{a,b}')});
	$db->run(qq{SELECT stream_ack(claim) FROM stream_claim('$group', 1)});
	$db->run(qq{SELECT stream_append('$group/new', 'x')});
	return;
}

sub goes_on_ok
{
	my ($db, $group, $name) = @_;
	my $ready_time = qq{SELECT extract(epoch FROM ready_time) FROM stream_groups WHERE group_name = '$group'};

	return subtest $name => sub {
		is(states($db, $group), "$group/begun ready, $group/failed retrying, $group/new ready, $group/released retrying", 'states');
		my $first = $db->value($ready_time);
		cmp_ok($db->value($ready_time), '>', $first, 'ready_time grows');
		cmp_ok($first, '<', 600, 'from the step on');
		is($db->value(qq{CALL stream_wait_group('$group', '0')}), 't', 'a waiter finds work');
		$db->run(qq{BEGIN; SELECT stream_claim('$group', 1); SELECT stream_claim('$group', 1); ROLLBACK});
		is(take($db, $group, q{100, '1 hour'}), "$group/begun:2 $group/new:1", 'a claim gets what was ready, and nothing that was put off');
		is($db->value(qq{CALL stream_wait_group('$group', '0')}), 'f', 'which leaves nothing');

		$db->run(qq{SELECT stream_append('$group/later', 'x')});
		cmp_ok($db->value($ready_time), '>', 0, 'ready_time counts for an entry older than its group');
	};
}

set_clock($node, '+0');
my $db = start_server();
$db->run('CREATE EXTENSION streams');
prepare($db, 'running');
set_clock($node, '-1h');
goes_on_ok($db, 'running', 'a step while the server runs');

prepare($db, 'stopped');
$node->stop;
set_clock($node, '-2h');
$db = start_server();
goes_on_ok($db, 'stopped', 'a step while it is down');

subtest 'claims that were made before a step' => sub {
	my %open = map { $_ => session($node) } qw(COMMIT ROLLBACK);
	my $claim = q{SELECT claim FROM stream_claim('held', 1, '1 hour')};

	$db->run(q{SELECT stream_create_group('held', 'held/')});
	$db->run(q{SELECT stream_append('held/before', 'x')});
	my %claims = (before => $db->value($claim));
	for my $end (sort keys %open)
	{
		$db->run(qq{SELECT stream_append_batch('held/$end', '{a,b}')});
		$db->run(q{SELECT stream_ack(claim) FROM stream_claim('held', 1)});
		$open{$end}->run('BEGIN');
		$claims{$end} = $open{$end}->value($claim);
	}

	set_clock($node, '-3h');
	is(take($db, 'held', q{100, '1 hour'}), '', 'keep their streams');
	$open{$_}->run($_) for sort keys %open;
	is(take($db, 'held', q{100, '1 hour'}), 'held/ROLLBACK:2', 'unless they roll back');
	is($db->value(qq{SELECT stream_ack('$claims{$_}')}), 1, "and are acknowledged ($_)") for qw(before COMMIT);
};

subtest 'redrives that were ready before a step' => sub {
	$db->run(q{SELECT stream_create_group('again', 'again/', max_attempts => 9, dead_letters => 'dead')});
	$db->run(q{SELECT stream_append('again/later', 'x'), stream_append('again/ready', 'x')});
	$db->run(q{SELECT stream_fail(claim, stream, seq, give_up => true) FROM stream_claim('again'); SELECT stream_redrive('again')});
	$db->run(q{SELECT stream_release(claim, '1 min') FROM stream_claim('again')});

	set_clock($node, '-4h');
	is($db->value(q{CALL stream_wait_group('again', '0')}), 't', 'are found by a waiter');
	is(join(' ', map { take($db, 'again') } 1 .. 2), 'again/ready:1 ', 'and come, unlike one that was put off');
};

done_testing();
