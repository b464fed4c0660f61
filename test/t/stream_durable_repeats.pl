# A call that finds its work done waits for the synchronous standby all the same.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main', conf => 'synchronous_commit = local');
my ($db, $caller) = map { session($node) } 1 .. 2;

$db->run('CREATE ROLE web');
$node->append_conf('postgresql.conf', "synchronous_standby_names = 'absent'");
$node->restart;
($db, $caller) = map { session($node) } 1 .. 2;
$caller->run('SET synchronous_commit = on');

sub waits_for_standby
{
	my ($sql) = @_;

	$caller->start($sql);
	my $outcome = wait_until(
		"$sql to end or wait",
		sub {
			return 'ended' if $caller->is_ready;
			return $db->value(
				q{SELECT 'waits' FROM pg_stat_activity WHERE pid = $1 AND wait_event = 'SyncRep'},
				$caller->pid);
		});
	$db->run('SELECT pg_cancel_backend($1)', $caller->pid) if $outcome eq 'waits';
	$caller->finish;
	return $outcome eq 'waits';
}

# Commits start to wait once the checkpointer has seen the setting.
wait_until('commits to wait', sub { waits_for_standby(q{SELECT stream_append('probe', '')}) });

for my $call (
	q{stream_append('pay', 'charge', key => 'k')},
	q{stream_append_batch('pay', '{a,b}', key => 'b')},
	q{stream_append_batch('pay', '{}')},
	q{stream_append_many('{pay,refund}', '{c,d}', keys => '{m,m}')},
	q{stream_create('pay')},
	q{stream_configure('pay', max_entries => 100)},
	q{stream_set_defaults('job/', ttl => '1 day')},
	q{stream_set_defaults('job/')},
	q{stream_create_group('g', 'pay')},
	q{stream_configure_group('g', max_attempts => 3)},
	q{stream_seek_group('g', 'pay', 1)},
	q{stream_drop_group('g')},
	q{stream_configure_group('g', max_attempts => 5)},
	q{stream_seek('c', 'pay', 1)},
	q{stream_drop_consumer('c', 'pay')},
	q{stream_trim('pay', 2)},
	q{stream_close('pay')},
	q{stream_close('pay', 'other', if_open => true)},
	q{stream_delete('pay')},
	q{stream_grant('web', 'read')},
	q{stream_revoke('web', 'read')})
{
	$db->run("SELECT $call");
	ok(waits_for_standby("SELECT $call"), "a repeated $call waits");
}

# Ending a claim twice is an error, but a claim can have nothing left in it.
$db->run(q{SELECT stream_create_group('workers', 'work')});
for my $call (q{stream_ack(%s)}, q{stream_release(%s)}, q{stream_extend(%s, '1 h')})
{
	$db->run(q{SELECT stream_append('work', '')});
	my $claim = $db->value(q{SELECT quote_literal(claim) FROM stream_claim('workers', lease => '1 h')});

	$db->run("SELECT stream_ack($claim, 'work')");
	ok(waits_for_standby(sprintf "SELECT $call", $claim), sprintf "$call waits", 'an emptied claim');
}

$db->run(q{SELECT stream_consume('c', 'probe')});
ok(!waits_for_standby(q{SELECT stream_consume('c', 'probe')}),
	'a consume that finds nothing does not');

# The first claim after a group's creation may finish its enrolment, which is a write.
$db->run(q{SELECT stream_create_group('idle', 'nothing/')});
$db->wait_for(
	q{SELECT count(*) = 0 AND NOT EXISTS
		(SELECT FROM stream_group_enrolments JOIN stream_group_catalog ON id = group_id WHERE name = 'idle')
	FROM stream_claim('idle')});
ok(!waits_for_standby(q{SELECT stream_claim('idle')}), 'nor does such a claim');

done_testing();
