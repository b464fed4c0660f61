# A publication of all tables breaks no write, and its copy can be read.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use StreamsTest::Sample;
use Test::More;

my $publisher = start_node(
	'publisher',
	init => { allows_streaming => 'logical' },
	conf => $FAST_RETENTION);
my $subscriber = start_node('subscriber', conf => $FAST_RETENTION);
my ($db, $copy) = map { session($_) } $publisher, $subscriber;

# Updates and deletes now fail on any table that lacks a replica identity.
$db->run('CREATE PUBLICATION everything FOR ALL TABLES');
create_sample_roles($_) for $publisher, $subscriber;
my $sample = fill_sample($publisher, 'postgres');

$copy->run('CREATE TABLE captured (id integer)');
$copy->run('CREATE SUBSCRIPTION everything CONNECTION $$'
	  . $publisher->connstr('postgres')
	  . '$$ PUBLICATION everything');
$subscriber->wait_for_subscription_sync($publisher, 'everything');
is(describe_sample($subscriber, 'postgres'),
	$sample->{text}, 'the first copy is complete');

my $traffic = start_traffic($publisher);
$traffic->finish_ok('appends work under the publication');
$db->run('SELECT stream_delete(stream) FROM stream_list($1)', 'token:');
$sample->{text} = describe_sample($publisher, 'postgres');
sample_works_ok($publisher, 'postgres', $sample,
	'so do consumers, grants and retention');
$db->run(
	q{SELECT stream_touch('text'), stream_drop_consumer('billing', 'orders'),
		stream_revoke('auditor', 'read', 'te')});

$publisher->wait_for_catchup('everything');
is( describe_sample($subscriber, 'postgres'),
	describe_sample($publisher,  'postgres'),
	'the copy follows appends, trims and deletes');
is(orphans($copy), 0, 'and the sweeping');
$copy->run('SET ROLE auditor');
is($copy->text('SELECT stream FROM stream_list()'),
	'closed', 'a revoke takes effect on the copy');
$copy->run('RESET ROLE');
is_deeply(complaints($subscriber, 0), [], 'nothing on the copy conflicts');

subtest 'no reader skips on the copy' => sub {
	my $slow = session($publisher);
	my $seqs = sub { join ' ', @{ $copy->column("SELECT seq FROM $_[0]") } };
	my $rows = sub { join ' ', @{ $copy->column("SELECT concat(stream, seq, '!' || error) FROM $_[0]") } };
	my $ready = sub { join ' ', @{ $copy->value("CALL stream_wait('{gap}', $_[0], timeout => '5 ms')") } };

	# Seqs 3 and 4 are open, and 6 was rolled back.
	$db->run(q{SELECT stream_append_batch('gap', '{a,b}'), stream_append('whole', 'a'), stream_create_group('gaps', 'gap')});
	$publisher->wait_for_catchup('everything');
	$copy->start(q{SELECT stream_read('gap', 2, wait => '1 hour')});
	$copy->wait_asleep;
	$slow->run(q{BEGIN; SELECT stream_append_batch('gap', '{c,d}')});
	$db->run(q{SELECT stream_append('gap', 'e')});
	$slow->run(q{SAVEPOINT p; SELECT stream_append('gap', 'f')});
	$db->run(q{SELECT stream_append('gap', 'g')});
	$slow->run('ROLLBACK TO p');
	$publisher->wait_for_catchup('everything');

	is($copy->outcome->{state}, '55000', 'a gap that arrives ends a waiting read');
	is($seqs->(q{stream_read('gap')}), '1 2', 'a read returns what lies before a gap');
	my $error = $copy->attempt(q{SELECT stream_read('gap', 2)});
	is($error->{state}, '55000', 'and then raises');
	like($error->{message}, qr/gap after seq 2 on this logical copy.*after => 4 /s, 'with the cursor beyond the gap');
	is($seqs->(q{stream_read('gap', 4)}), '5', 'from which a read goes on to the next');
	is($copy->sqlstate("SELECT $_"), '55000', $_)
	  for q{stream_read('gap', 3)}, q{stream_read_many('{whole,gap}', '{0,2}')}, q{stream_read_bounded('{gap}', '{2}')}, q{stream_claim('gaps')};
	is($rows->("$_('{gap,gap,whole}', '{1,2,0}', raise_errors => false) WHERE seq > 0 OR error > ''"),
		'gap2 gap!55000 whole1', "$_ has it as a row")
	  for qw(stream_read_many stream_read_bounded);
	is($copy->value(q{SELECT count(*) FROM stream_read_bounded('{gap}') WHERE owed}), 1, 'a bounded read says that more follows');
	is($ready->(q{'{2}'}), 'gap', 'a wait ends at a gap');
	is($copy->text(q{SELECT stream_head('gap'), stream_cursor_at('gap', 'infinity')}), '2|2', 'positions are before it');
	is($seqs->(q{stream_read_last('gap', 1)}), '2', 'and so are the last entries');

	$copy->run('BEGIN');
	is($seqs->(q{stream_consume('local', 'gap')}), '1 2', 'a consumer stops there');
	is($copy->sqlstate(q{SELECT stream_consume('local', 'gap')}), '55000', 'and raises');
	$copy->run(q{ROLLBACK; BEGIN; SELECT stream_seek('local', 'gap', 4)});
	is($seqs->(q{stream_consume('local', 'gap')}), '5', 'until it is moved');
	$copy->run('ROLLBACK');

	$slow->run('COMMIT');
	$publisher->wait_for_catchup('everything');
	is($seqs->(q{stream_read('gap', 2)}), '3 4 5', 'the late entries are read');
	is($db->text(q{SELECT seq FROM stream_read('gap', 5)}), '7', 'the publisher steps over a rollback');

	$db->run(q{SELECT stream_trim('gap', 6)});
	$publisher->wait_for_catchup('everything');
	is($copy->sqlstate(q{SELECT stream_read('gap')}), '55000', 'a gap before the oldest entry counts too');
};

is($copy->sqlstate($_), '55000', "no feed can be used on the copy: $_")
  for q{SELECT stream_read_feed('fed/')}, q{SELECT stream_read_feeds('{fed/}')}, q{SELECT stream_feed_head('fed/')},
  q{CALL stream_wait_feed('{fed/}')}, q{SELECT stream_claim_feed('model', 'fed/')}, q{SELECT stream_create_feed('other/')};
is($copy->text('SELECT prefix, head FROM stream_feeds'), 'fed/|', 'and none has a head');
my $feed_head = $db->value(q{SELECT stream_feed_head('fed/')});

# The copy takes over.  Sequences are not replicated, stream_last_id included.
$copy->run('DROP SUBSCRIPTION everything');
is($copy->text(q{SELECT seq, stream_head('gap') FROM stream_read('gap')}),
	'7|7', 'without the subscription, gaps are final');
is($copy->value(q{SELECT stream_append('text', 'x')}),
	6, 'numbering goes on in the copy');
is($copy->value(q{SELECT stream_append('born on the copy', 'x')}),
	1, 'a new stream does not collide with a copied one');
$copy->run(q{SELECT stream_append('fed/1/a', 'on the copy')});
is($copy->text(q{SELECT data FROM stream_read_feed('fed/', $1)}, $feed_head), 'on the copy', 'a feed goes on behind the publisher\'s cursors');

done_testing();
