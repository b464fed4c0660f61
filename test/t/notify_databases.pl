# More databases than worker slots.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node      = new_node('main', conf => 'max_worker_processes = 4');
my @databases = map { "db$_" } 1 .. 20;

$node->start;
$node->safe_psql('template1', 'CREATE EXTENSION streams');

my $admin = session($node);
my %sessions;

for my $database (@databases)
{
	$admin->run("CREATE DATABASE $database STRATEGY file_copy");
	$sessions{$database} = session($node, dbname => $database);
	$sessions{$database}->listen_to(qw(streams same messages));
}

sub write_everywhere
{
	my ($round) = @_;

	$sessions{$_}->run(
		q{SELECT stream_append('same', $1), stream_append($1, 'x'),
			stream_notify('messages', $1)}, "$_ round $round")
	  for @databases;
	return;
}

# Waits for all four notifications of a round, and returns whatever came.
sub hear
{
	my ($database) = @_;
	my @lines;

	while (@lines < 4)
	{
		for my $heard (@{ $sessions{$database}->wait_notifications })
		{
			push @lines, map { "$heard->{channel}: $_" } split /\n/,
			  $heard->{payload};
		}
	}
	return [ sort @lines ];
}

sub check_round
{
	my ($round, $description) = @_;

	write_everywhere($round);
	return is_deeply(
		[ map { hear($_) } @databases ],
		[
			map {
				[
					"messages: $_ round $round", 'same: same',
					"streams: $_ round $round",  'streams: same'
				]
			} @databases
		],
		$description);
}

check_round(1, 'each database hears its own news and nothing else');

# These never fall quiet, so they have to be made to give up their slots.
my @loads;
for my $database (map { "busy$_" } 1 .. 3)
{
	$admin->run("CREATE DATABASE $database STRATEGY file_copy");
	push @loads,
	  start_load(
		$node,
		dbname  => $database,
		clients => 1,
		rate    => 500,
		script  => q{SELECT stream_append('same', 'busy')});
	session($node, dbname => $database)
	  ->wait_for(
		q{SELECT ticks > 0 FROM stream_status
		WHERE database = current_database()});
}
check_round(2, 'also beside databases that are always busy');
$_->stop for @loads;

is_deeply(
	[
		map { $sessions{$_}->text(q{SELECT seq, data FROM stream_read('same')}) }
		  @databases
	],
	[ map { "1|$_ round 1\n2|$_ round 2" } @databases ],
	'streams of one name have their own entries and numbers');

for my $database (splice @databases, 0, 3)
{
	$sessions{$database}->run(q{SELECT stream_append('same', 'last words')});
	delete $sessions{$database};
	is($admin->sqlstate("DROP DATABASE $database"),
		'00000', "$database can be dropped right after an append");
}
check_round(3, 'the others are still served');

done_testing();
