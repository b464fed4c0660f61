# The server crashes under load: a process is killed, or it is stopped at once.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node(
	'main',
	conf => $FAST_RETENTION . q{
fsync = on
restart_after_crash = on
});

# Kills a process of the server, and waits for the end of crash recovery.
sub kill_process
{
	my ($pid) = @_;
	my $position = log_position($node);

	kill KILL => $pid;
	$node->wait_for_log(qr/ready to accept connections/, $position);
	return;
}

my @crashes = (
	[ 'a killed backend', sub { kill_process($_[0]->pid) } ],
	[
		'a killed notifier',
		sub { kill_process(wait_worker(session($node), 'notifier')) }
	],
	[ 'an immediate stop', sub { $node->stop('immediate'); $node->start } ]);

my $traffic = start_traffic($node);

for (@crashes)
{
	my ($name, $crash)  = @$_;
	my ($db,   $writer) = map { session($node) } 1 .. 2;

	# An open append between two committed ones, a checkpoint, and a stream whose
	# numbering rests on its catalog row alone.
	$db->run(q{SELECT stream_append($1, 'a')}, $name);
	$writer->run("BEGIN; SELECT stream_append('$name', 'open')");
	$db->run(q{SELECT stream_append($1, 'c')},  $name);
	$db->run(q{SELECT stream_consume('c', $1)}, $name);
	$db->run(
		qq{SELECT stream_append_batch('$name emptied', ARRAY['a', 'b']),
			stream_trim('$name emptied', 3),
			stream_create('$name expiring', ttl => '300 ms')});
	my $last_id = $db->value('SELECT max(stream_id) FROM stream_list()');

	$traffic->advance;
	$crash->($writer);
	$traffic->wait_disconnected;

	# Before anything is written again
	$db = session($node);
	wait_gone($db, "$name expiring");
	is(kept($db, $name), '1 3', "$name: readers step over the lost append");

	is($db->text(q{SELECT seq FROM stream_consume('c', $1)}, $name),
		'3', "$name: a consumer resumes");
	is($db->value(q{SELECT stream_append($1, 'd')}, $name),
		4, "$name: numbering goes on");
	is($db->value(q{SELECT stream_append($1, 'c')}, "$name emptied"),
		3, "$name: also where no entry is kept");
	$db->run('SELECT stream_create($1)', "$name new");
	cmp_ok($db->value('SELECT stream_id FROM stream_info($1)', "$name new"),
		'>', $last_id, "$name: ids are not used again");

	$traffic->resume($node);
	$traffic->advance;
	$traffic->wait_delivered;
}

$traffic->finish_ok('no acknowledged entry is lost, no seq is used again');
is(orphans(session($node)), 0, 'every entry has its stream');

done_testing();
