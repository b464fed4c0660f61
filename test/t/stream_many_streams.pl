# One transaction that touches more streams than the wake-up set, the tail cache
# or the lock table can hold.

use strict;
use warnings;

use StreamsTest;
use Test::More;

use constant STREAMS => 20_000;

my $node = start_node('main');
my ($writer, $other) = map { session($node) } 1 .. 2;
my $listener = listener($node, [ 'streams', 's1', 's' . STREAMS ]);

sub append_to_all
{
	return $writer->text(
		q{SELECT min(seq), max(seq)
		FROM generate_series(1, $1) i, stream_append('s' || i, 'x') seq},
		STREAMS);
}

# An overflow may be sent over several ticks, and a sentinel could get between.
sub heard_by_channel
{
	my %names;

	$other->wait_for('SELECT pending = 0 FROM stream_status');
	for my $notification (@{ $listener->heard })
	{
		$names{ $notification->{channel} }{$_} = 1
		  for @{ $notification->{names} };
	}
	return { map { $_ => scalar keys %{ $names{$_} } } keys %names };
}

my %in_full = (streams => STREAMS, s1 => 1, 's' . STREAMS, 1);

$writer->run('BEGIN');
is(append_to_all(), '1|1', 'it creates them');
cmp_ok(
	$other->value('SELECT count(*) FROM pg_locks WHERE pid = $1', $writer->pid),
	'<', 30, 'holding no lock per stream');
$writer->run('COMMIT');
is_deeply(heard_by_channel(), \%in_full, 'all are announced, on both channels');
cmp_ok($other->value('SELECT overflows FROM stream_status'),
	'>', 0, 'the set did overflow');

is(append_to_all(), '2|2', 'it appends to each again');
is_deeply(heard_by_channel(), \%in_full, 'all are announced again');

$writer->run('BEGIN');
is(append_to_all(), '3|3', 'and again, staying open');
$other->run(q{SELECT stream_append('s1', 'x'), stream_append($1, 'x')},
	's' . STREAMS);
$listener->heard;
$writer->run('ROLLBACK');

my $heard = heard_by_channel();
is_deeply(
	[ @$heard{ 's1', 's' . STREAMS } ],
	[ 1, 1 ],
	'its rollback announces the streams with entries behind it');
is( $other->text(
		q{SELECT string_agg(seq::text, ' ') FROM stream_read($1)}, 's' . STREAMS),
	'1 2 4',
	'which are readable');

done_testing();
