# The notifier's settings: streams.tick and streams.shared_channel.

use strict;
use warnings;

use StreamsTest;
use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $node = start_node('main');
my ($admin, $writer) = map { session($node) } 1 .. 2;

sub now { return clock_gettime(CLOCK_MONOTONIC); }

# Returns once the postmaster has passed the signal on.
sub configure
{
	my ($setting, $value) = @_;

	$admin->run("ALTER SYSTEM SET $setting = '$value'");
	$admin->run('SELECT pg_reload_conf()');
	wait_until("$setting to be $value",
		sub { session($node)->value("SHOW $setting") eq $value });
	return;
}

subtest 'streams.tick' => sub {
	my $listener = session($node);
	my ($appends, $notifications) = (0, 0);

	is($admin->value('SHOW streams.tick'), '1ms', 'the default');

	$listener->listen_to('busy', 'slow');
	$writer->run(q{SELECT stream_append('slow', 'starts the notifier')});
	$listener->notifications_until('slow');
	configure('streams.tick', '200ms');

	my $start = now();
	wait_until(
		'five ticks',
		sub {
			$writer->run(q{SELECT stream_append('busy', 'x')});
			$appends++;
			return ($notifications += @{ $listener->notifications }) >= 5;
		});

	# Four gaps, of which the first may have begun under the old setting.
	cmp_ok(now() - $start, '>=', 3 * 0.2, 'ticks keep their distance');
	note "$appends appends, $notifications notifications";

	# Longer than the notifier stays when it has nothing to do.
	configure('streams.tick', '3500ms');
	my $reader = listen_reader($node, 'slow');
	$writer->run(q{SELECT stream_append('slow', 'x')});
	$reader->until_seq(2);
	$writer->run(q{SELECT stream_append('slow', 'last')});
	is($reader->until_seq(3)->[-1][1],
		'last', 'a wake-up waits out a long tick');

	configure('streams.tick', '0');
	$writer->run(q{SELECT stream_append('slow', 'no tick')});
	is($reader->until_seq(4)->[-1][1], 'no tick', 'zero is allowed');
};

subtest 'streams.shared_channel' => sub {
	my @channels = qw(streams Renamed again everywhere s);
	my %listeners;

	create_database($node, $_) for qw(renamed silent);
	$admin->run(
		q{ALTER DATABASE renamed SET streams.shared_channel = 'Renamed';
		ALTER DATABASE silent SET streams.shared_channel = ''});
	$listeners{$_} = listener($node, \@channels, dbname => $_)
	  for qw(postgres renamed silent);

	my $channels_in = sub {
		my $listener = $listeners{ $_[0] };

		$listener->run(q{SELECT stream_append('s', 'x')});
		return join ' ', sort map { $_->{channel} } @{ $listener->heard };
	};
	is($channels_in->('postgres'), 's streams', 'the default');
	is($channels_in->('silent'),   's',         'turned off in one database');
	is($channels_in->('renamed'),  'Renamed s', 'renamed in another');

	$admin->run(q{ALTER DATABASE renamed SET streams.shared_channel = 'again'});
	is($channels_in->('renamed'), 'again s', 'changed while its notifier runs');

	$admin->run(
		q{BEGIN; ALTER DATABASE renamed SET streams.shared_channel = 'Renamed'});
	is($channels_in->('renamed'), 'again s', 'not before the change commits');
	$admin->run('COMMIT');
	is($channels_in->('renamed'), 'Renamed s', 'but after');

	$admin->run('ALTER DATABASE renamed RESET streams.shared_channel');
	is($channels_in->('renamed'), 's streams', 'reset while it runs');

	configure('streams.shared_channel', 'everywhere');
	is($channels_in->('postgres'), 'everywhere s', 'changed by a reload');
	is($channels_in->('silent'), 's', "a database's own value outlasts that");

	$listeners{postgres}->run(q{SET streams.shared_channel = 'again'});
	is($channels_in->('postgres'), 'everywhere s', "a writer's SET has no say");

	is( $admin->sqlstate(
			"ALTER DATABASE renamed SET streams.shared_channel = '"
			  . 'x' x 64 . "'"),
		'22023',
		'a name that NOTIFY would refuse is refused here');
};

done_testing();
