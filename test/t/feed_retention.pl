# Retention waits for feed consumers, and forgets the rows of removed entries.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $other) = map { session($node) } 1 .. 2;

sub feed
{
	return $db->value(
		q{SELECT coalesce(string_agg(coalesce(data, end_status, kind), ' '), '') FROM stream_read_feed($1, $2)}, $_[0], $_[1]);
}
sub head      { return $db->value('SELECT stream_feed_head($1)', @_); }
sub seek_to   { return $db->run('SELECT stream_seek_feed($1, $2, $3)', @_); }
sub wait_feed { my ($prefix, $rows) = @_; return wait_until("feed $prefix to be '$rows'", sub { feed($prefix) eq $rows }); }

sub wait_links
{
	my ($prefix, $most) = @_;

	return wait_until("at most $most links under $prefix",
		sub { $db->value('SELECT count(*) FROM stream_feed_links WHERE starts_with(stream, $1)', $prefix) <= $most });
}

# ttl and idle_timeout
$db->run(q{SELECT stream_create_feed('t/'), stream_set_defaults('t/', ttl => '1 ms')});
seek_to('c', 't/1/', undef);
$db->run(q{SELECT stream_append('t/1/a', 'a'), stream_append('t/2/a', 'free')});
my $past_a = $db->value(q{SELECT max(feed_seq) FROM stream_read_feed('t/1/')});
$db->run(q{SELECT stream_append('t/1/b', 'b')});
wait_gone($db, 't/2/a');
retention_pass($db);
is(feed('t/1/'), 'a b', 'a ttl waits for a feed consumer, under its prefix only');
is(feed('t/2/'), 'removed deleted', 'the feed shows an expiry');
seek_to('c', 't/1/', $past_a);
wait_gone($db, 't/1/a');
retention_pass($db);
ok(stream_exists($db, 't/1/b'), 'a seek frees the streams that it has passed, and no other');
$db->run(q{SELECT stream_drop_feed_consumer('c', 't/1/')});
wait_gone($db, 't/1/b');

$db->run(q{SELECT stream_create('t/3/a', ttl => '0', idle_timeout => '1 ms')});
ok(wait_feed('t/3/', 'abandoned'), 'retention\'s end entries are in the feed');

$db->run(q{SELECT stream_create('t/5/a', ttl => '0'), stream_schedule('t/5/a', 'later', now())});
ok(wait_feed('t/5/', 'later'), 'and so are scheduled ones');

seek_to('c', 't/', head('t/'));
$db->run(q{SELECT stream_append('t/4/a', 'a')});
retention_pass($db);
$db->run(q{SELECT stream_drop_feed('t/')});
wait_gone($db, 't/4/a');
$db->wait_for('SELECT NOT EXISTS (TABLE stream_feed_checkpoints)');
ok(wait_links('t/', 0), 'a dropped feed holds no stream, and leaves no rows');

$other->run(q{BEGIN; SELECT stream_create_feed('r/')});
$db->run(q{SELECT stream_append('r/a', 'a')});
retention_pass($db);
is($db->value('SELECT count(*) FROM stream_feed_links'), 1, 'the links of an open creation stay');
$other->run('ROLLBACK');
ok(wait_links('r/', 0), 'and go after its rollback');

# keep
$db->run(q{SELECT stream_create_feed('k/', '1 hour')});
my $start = head('k/');
$db->run(q{SELECT stream_append('k/1/kept', 'kept'), stream_append_batch('k/2/a', '{a,b}'), stream_trim('k/2/a', 3)});
my $old = head('k/');
$db->run(q{SELECT stream_append_batch('k/3/a', '{c,d}'), stream_trim('k/3/a', 3)});
retention_pass($db);
is(feed('k/', $start), 'kept removed removed removed removed', 'removed rows stay for keep');

$db->run(q{UPDATE stream_entries SET created_at = created_at - interval '2 hours' WHERE data = 'kept'});
$db->run('ALTER TABLE stream_feed_links DISABLE TRIGGER USER');
$db->run(q{UPDATE stream_feed_links SET created_at = created_at - interval '2 hours' WHERE feed_seq <= $1}, $old);
$db->run('ALTER TABLE stream_feed_links ENABLE TRIGGER USER');
retention_pass($db);
wait_feed('k/', 'kept removed removed');
is($db->sqlstate(q{SELECT stream_read_feed('k/1/', $1)}, $start), 'ST003', 'then they are forgotten, and an earlier cursor is too old');
is($db->sqlstate(q{SELECT stream_feed_head('k/1/', $1)}, $start), 'ST003', 'also to refresh');
is($db->sqlstate(q{SELECT stream_seek_feed('late', 'k/', $1)}, $start), 'ST003', 'or for a new consumer');
is($db->text(q{SELECT data FROM stream_read_feed('k/', $1, skip_removed => true)}, $start), 'kept', 'but not with skip_removed');
is(feed('k/', $old), 'removed removed', 'the cursor of the last forgotten row is good');
is($db->value(q{SELECT stream_feed_head('k/1/', 0)}), 0, 'no other cursor than 0 passes nothing and is good');
is(feed('k/1/', head('k/1/')), '', 'the head is good');

# Consumers
$db->run(q{SELECT stream_create_feed('c/', '0'), stream_append('c/1/kept', 'kept')});
seek_to('c', 'c/1/', undef);
$db->run(q{SELECT stream_append('c/1/a', 'a'), stream_append('c/2/a', 'b'), stream_delete('c/1/a'), stream_delete('c/2/a')});
wait_feed('c/', 'kept removed deleted');
$db->run(q{SELECT stream_seek_feed('c', 'c/1/', max(feed_seq)) FROM stream_claim_feed('c', 'c/1/', 1)});
is($db->text(q{SELECT kind FROM stream_claim_feed('c', 'c/1/')}),
	"removed\ndeleted", 'rows stay until the consumers of their prefix have passed them, which get no ST003');

$other->run(q{BEGIN; SELECT stream_seek_feed('c', 'c/1/', stream_feed_head('c/'))});
$db->run(q{SELECT stream_append('c/2/b', 'b'), stream_delete('c/2/b')});
wait_links('c/2/', 0);
is(feed('c/'), 'kept removed deleted', 'a seek that is open does not count');
$other->run('COMMIT');
ok(wait_feed('c/', 'kept'), 'one that has committed does');

$db->run(q{SELECT stream_append('c/7/a', 'a'), stream_seek_feed('passing', 'c/7/', NULL)});
$other->run(q{BEGIN; SELECT stream_seek_feed('passing', 'c/7/', stream_feed_head('c/'))});
$db->run(q{SELECT stream_trim('c/7/a', 2)});
retention_pass($db);
is(feed('c/7/'), 'removed', 'an entry is removed while a seek that has passed it is open');
$other->run('COMMIT');
ok(wait_links('c/7/', 0), 'and its row is forgotten after that seek, which found nothing to free');

# A checkpoint that is only being created holds rows too, and its end must free them.
$other->run(q{BEGIN; SELECT stream_seek_feed('brief', 'c/5/', NULL)});
$db->run(q{SELECT stream_append('c/5/a', 'a'), stream_delete('c/5/a')});
retention_pass($db);
is(feed('c/5/'), 'removed deleted', 'a consumer counts before it has committed');
$other->run('ROLLBACK');
ok(wait_links('c/5/', 0), 'and no more after its rollback');

my $checkpoint = $db->value(q{SELECT checkpoint FROM stream_feed_consumers WHERE consumer = 'c'});
is($db->sqlstate(q{SELECT stream_seek_feed('c', 'c/1/', stream_feed_head('c/')), stream_seek_feed('c', 'c/1/', $1)}, $checkpoint),
	'00000', 'a consumer can take back a seek, though the horizon is beyond its checkpoint');

$db->run(q{SELECT stream_append('c/6/a', 'stale')});
$other->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$db->run(q{SELECT stream_delete('c/6/a')});
wait_links('c/6/', 0);
is($other->sqlstate(q{SELECT stream_claim_feed('new', 'c/6/')}), '40001', 'a new consumer gets no entry whose deletion is forgotten');
$other->run('ROLLBACK');

# An open entry
$other->run(q{BEGIN; SELECT stream_append('c/3/open', 'open')});
$db->run(q{SELECT stream_append('c/4/a', 'a'), stream_delete('c/4/a')});
my $before_open = head('c/');
retention_pass($db);
is(feed('c/4/', $before_open), 'removed deleted', 'nothing is forgotten behind an open entry');
$other->run('COMMIT');
ok(wait_links('c/4/', 0), 'until that has committed');

# Entries that are removed long after the sweep has passed their links
$db->run(q{SELECT stream_create_feed('l/', '0'), stream_append_batch('l/a', array_fill('x'::text, '{1000}'))});
retention_pass($db);
$db->wait_for(q{SELECT swept_links = 1000 FROM stream_feed_catalog WHERE prefix = 'l/'});
$db->run(q{SELECT stream_trim('l/a', 11)});
retention_pass($db);
is($db->value(q{SELECT count(*) FROM stream_read_feed('l/')}), 1000, 'a few removals are not worth a sweep');
$db->run(q{SELECT stream_trim('l/a', 201)});
ok(wait_links('l/', 800), 'a tenth is');
$db->run(q{DELETE FROM stream_entries WHERE data = 'x' AND seq <= 500});
ok(wait_links('l/', 500), 'also if SQL has deleted them');
$db->run(q{SELECT stream_delete('l/a')});
ok(wait_links('l/', 0), 'the last links go too');
my $last = head('l/');
$db->run(q{SELECT stream_append('l/a', 'new')});
is(feed('l/', $last), 'new', 'and the numbers go on');

# A trim that knows of no feed, since it was open before the feed's creation
$db->run(q{SELECT stream_append_batch('o/a', '{a,b,c}')});
$other->run(q{BEGIN; SELECT stream_trim('o/a', 3)});
$db->run(q{SELECT stream_create_feed('o/', '0')});
$db->wait_for(q{SELECT swept_links = 3 FROM stream_feed_catalog WHERE prefix = 'o/'});
$other->run('COMMIT');
ok(wait_links('o/', 1), 'a trim counts for a feed that was created while it was open');

# A migration that locks the tables in the writers' order does not deadlock with a read.
$other->run('BEGIN; LOCK stream_entries');
$db->start(q{SELECT data FROM stream_read_feed('l/')});
$db->wait_blocked;
is($other->value(q{SELECT count(*) FROM pg_locks WHERE pid = $1 AND granted AND relation::regclass::text LIKE 'stream\_%'}, $db->pid),
	0, 'a read that waits for the entries holds no other table');
$other->run('COMMIT');
$db->finish;

is(status($db)->{last_error}, undef, 'no worker has failed');

done_testing();
