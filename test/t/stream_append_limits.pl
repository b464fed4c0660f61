# Large arrays are refused, or served, within a cap on memory and time.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');
my $db   = session($node);

# Each of these takes next to no room until it is expanded.
$db->run(
	q{CREATE TABLE input AS SELECT array_fill(NULL::text, '{100000000}') AS nulls,
		array_fill(NULL::bigint, '{100000000}') AS no_numbers,
		array_fill(''::text, '{1000001}') AS names,
		array_fill('{"a": 1}'::jsonb, '{200000}') AS documents});

# From here on the backend may take 100 MB more than it has.
my $capped = session($node);
my $pid    = $capped->pid;
open my $status, '<', "/proc/$pid/status" or die "could not read the backend's status: $!";
my ($kilobytes) = map { /^VmData:\s*(\d+)/ } <$status>;
close $status or die "could not read the backend's status: $!";
$node->command_ok([ 'prlimit', "--pid=$pid", '--data=' . ($kilobytes + 100_000) * 1024 ], 'prlimit');
is($capped->sqlstate(q{SELECT length(repeat('x', 150000000))}), '53200', 'the cap holds');
$capped->run(q{SET statement_timeout = '30 s'});

for (
	[ q{stream_append_batch('s', nulls)}, '22004' ],
	[ q{stream_append_many(nulls)}, '54000' ],
	[ q{stream_append_many(names, raise_errors => false)}, '54000' ],
	[ q{stream_append_many('{s}', nulls)}, '22023' ],
	[ q{stream_append_many('{s}', '{x}', keys => nulls)}, '22023' ],
	[ q{stream_read_many(nulls)}, '54000' ],
	[ q{stream_read_many('{s}', no_numbers)}, '22023' ],
	[ q{stream_read_many('{s}', stream_ids => no_numbers)}, '22023' ],
	[ q{stream_read_many(array_fill('none'::text, '{200000}'), wait => '1 ms')}, '00000' ],
	[ q{stream_append_batch('s', documents)}, '00000' ],
	[ q{stream_append_many(array_fill('t'::text, '{200000}'), names[:200000])}, '00000' ])
{
	my ($call, $state) = @$_;

	is($capped->sqlstate("SELECT count(*) FROM input, $call"), $state, "$call: $state");
}
for (
	[ 'nulls', '54000' ],
	[ 'names', '54000' ],
	[ q{'{s}', no_numbers}, '22023' ],
	[ q{'{s}', stream_ids => no_numbers}, '22023' ],
	[ q{array_fill('none'::text, '{200000}'), consumer => 'c', timeout => '1 ms'}, '00000' ])
{
	my ($arguments, $state) = @$_;

	$arguments =~ s/\b(nulls|names|no_numbers)\b/i.$1/;
	is( $capped->sqlstate(
			"DO \$\$ DECLARE i input; r text[]; BEGIN SELECT * INTO i FROM input;"
			  . " CALL stream_wait($arguments, ready => r); END \$\$"),
		$state,
		"stream_wait($arguments): $state");
}
is($db->text('SELECT stream, last_seq FROM stream_list()'),
	"s|200000\nt|200000", 'what was accepted is whole');

done_testing();
