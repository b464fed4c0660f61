# Pauses, resets, redrives, the records of dead letters and erasures through a
# dump, a failover and a crash.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use StreamsTest::Groups;
use StreamsTest::Operations;
use Test::More;

# Without workers, the reset is still unswept and its backfill unfinished.
my $node = start_node('main', init => { allows_streaming => 1 }, conf => worker_slots(0));
my ($db, $writer) = map { session($node) } 1 .. 2;
my $BURY = q{SELECT stream_fail(claim, stream, seq, 'about ' || data, give_up => true) FROM stream_claim('g', 1)};

$db->run(q{SELECT stream_create_group('g', 'o/', max_attempts => 3, dead_letters => 'dead')});
$db->run("SELECT stream_append('o/$_->[0]', '$_->[1]'); $BURY")
  for [qw(claimed a)], [qw(retrying b)], [qw(gone c)], [qw(erased secret)], [qw(letter private)];
$db->run(q{SELECT stream_append('o/skipped', 'x')});
$writer->run(q{BEGIN; SELECT stream_append('o/open', 'x')});
$db->run($_)
  for q{SELECT stream_redrive('g', '{1,2,3,4}'), stream_delete('o/gone'), stream_erase('o/erased')},
  q{SELECT stream_reset_group('g', now())};
my $claim = $db->value(q{SELECT claim FROM stream_claim('g', lease => '1 hour')});
$db->run(q{SELECT stream_fail(claim, stream, seq, 'later', '1 hour') FROM stream_claim('g'); SELECT stream_pause_group('g', '1 hour')});
$writer->run('COMMIT');

my $STATE = q{SELECT * FROM stream_group_status('g') s, stream_paused_groups ORDER BY stream};
my $state = $db->text($STATE);
is(states($db, 'g'), 'o/claimed working, o/erased ready, o/gone ready, o/open ready, o/retrying retrying', 'there is work of each kind');

sub goes_on_ok
{
	my ($session, $name) = @_;
	my $work = q{SELECT concat_ws(':', stream, data, attempt, stream_ack(claim)) FROM stream_claim('g', 1)};

	return subtest $name => sub {
		is($session->text($STATE), $state, 'the status and the pause are the same');
		is(take($session, 'g'),    '',     'the pause holds');
		$session->run('BEGIN');
		is($session->text(qq{SELECT stream_ack('$claim'), stream_resume_group('g'), stream_retry_group('g'), stream_redrive('g')}),
			'1|t|1|1', 'the claim, the pause, the attempts and the one letter that is left are there');
		is( join(' ', sort grep { defined } map { $session->value($work) } 1 .. 7),
			'o/erased::1:1 o/gone:c:1:1 o/letter:private:1:1 o/open:x:1:1 o/retrying:b:1:1',
			'the redrives and the entry that was open come, and nothing that was skipped');
		$session->run(q{SELECT stream_erase('o/letter')});
		is($session->value(q{SELECT count(*) FROM stream_read('dead') WHERE data ~ 'private'}), 0, 'erasing finds the letters');
		$session->run('ROLLBACK');
	};
}

my $dump = PostgreSQL::Test::Utils::tempdir . '/dump';
$node->command_ok([ qw(pg_dump --no-sync -Fc -f), $dump, 'postgres' ], 'dumped');
$db->run('CREATE DATABASE copy');
$node->command_ok([ qw(pg_restore -j 2 -d copy), $dump ], 'restored');
goes_on_ok(session($node, dbname => 'copy'), 'a dump');

$node->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'backup', has_streaming => 1);
$standby->start;
my $replica = session($standby);
is($replica->text($STATE), $state, 'a standby shows the same');
is($replica->sqlstate("SELECT $_"), '25006', "but refuses $_")
  for (map { "stream_$_('g')" } qw(pause_group resume_group retry_group redrive)), q{stream_reset_group('g', now())}, q{stream_erase('o/open')};
$standby->promote;
goes_on_ok($replica, 'a failover');

$db->run(q{BEGIN; SELECT stream_resume_group('g'), stream_redrive('g'), stream_reset_group('g', '-infinity'), stream_erase('o/letter')});
$writer->run(q{SELECT stream_append('flush', 'x')});
$node->stop('immediate');
$node->start;
goes_on_ok(session($node), 'a crash, which undoes the calls that were open');

done_testing();
