package StreamsTest::Groups;

# What the tests of groups share.  "db" is a session.
#
# buffers(db, query)          Runs the query, and returns how many buffers it read.
# take(db, group, arguments)  Claims, and returns "stream:seq" for each entry.
# states(db, group)           "stream state", for each stream with unfinished work.
# erase_beside_ack(node, %options)   The race of an acknowledgement with an UPDATE
#                             of its streams' next entries.  Afterwards each of
#                             200 streams has seq 2 left for the group "erased".

use strict;
use warnings;

use Exporter 'import';
use StreamsTest;

our @EXPORT = qw(buffers take states erase_beside_ack);

sub buffers
{
	my ($db, $query) = @_;
	my ($line) = $db->text("EXPLAIN (ANALYZE, BUFFERS) $query") =~ /Buffers: (.*)/;
	my $buffers = 0;

	$buffers += $_ for $line =~ /(?:hit|read)=(\d+)/g;
	return $buffers;
}

sub take
{
	my ($db, $group, $arguments) = @_;

	return join ' ',
	  @{ $db->column("SELECT stream || ':' || seq FROM stream_claim('$group', " . ($arguments // 100) . ')') };
}

sub states
{
	my ($db, $group) = @_;

	return join ', ', @{ $db->column("SELECT stream || ' ' || state FROM stream_lag('$group') ORDER BY 1") };
}

sub erase_beside_ack
{
	my ($node, %options) = @_;
	my ($db, $worker, $holder) = map { session($node, %options) } 1 .. 3;
	my $append = q{SELECT stream_append('erased/' || n, 'secret') FROM generate_series(1, 200) n};

	$db->run($_) for q{SELECT stream_create_group('erased', 'erased/'), stream_append('erased/0', 'last')}, $append;
	my $claim = $worker->value(q{SELECT claim FROM stream_claim('erased', 201, '1 hour')});
	$db->run($_) for q{SELECT stream_claim('erased')}, $append;

	# The acknowledgement stops at this index, which it needs for the stream that has no more entries.
	$holder->run('BEGIN; REINDEX INDEX stream_catalog_pkey');
	$worker->start('SELECT stream_ack($1)', $claim);
	$worker->wait_blocked;
	$db->run(q{UPDATE stream_entries SET data = '' WHERE seq = 2 AND data = 'secret'});
	$holder->run('ROLLBACK');
	$worker->finish;
	return;
}

1;
