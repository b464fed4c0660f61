package StreamsTest::Sample;

# A database with one of everything that a copy must keep.
#
# create_sample_roles(node)
# fill_sample(node, dbname)        Writes it; returns {text, last_id,
#                                  has_groups}: its description, the highest id
#                                  it used, and whether its version has groups.
# describe_sample(node, dbname)    All that the functions show, as text.
# describe_streams(db)             The part that the functions of 0.1.0 show.
# sample_works_ok(node, dbname, sample, name)
#                                  One test: the copy matches the description,
#                                  and carries on where the original stopped.

use strict;
use warnings;

use Exporter 'import';
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

our @EXPORT =
  qw(create_sample_roles fill_sample describe_sample describe_streams
  sample_works_ok);

sub create_sample_roles
{
	my ($node) = @_;

	session($node)->run('CREATE ROLE auditor; CREATE ROLE "Odd ""Name"');
	return;
}

sub _is_past_first_version
{
	my ($db) = @_;

	return $db->value(
		q{SELECT count(*) FROM pg_extension WHERE extname = 'streams' AND extversion <> '0.1.0'}
	);
}

sub _has_scheduling
{
	my ($db) = @_;
	return $db->value(q{SELECT count(to_regclass('stream_scheduled'))});
}

sub _has_feeds
{
	my ($db) = @_;
	return $db->value(q{SELECT count(to_regclass('stream_feeds'))});
}

# A feed with a history, a removed entry, and a consumer that has had the first row.
sub _fill_feed
{
	my ($db) = @_;

	$db->run($_)
	  for q{SELECT stream_append('fed/2/a', 'history')},
	  q{SELECT stream_create_feed('fed/', '1 week')},
	  q{SELECT stream_append('fed/1/a', 'trimmed')},
	  q{SELECT stream_append('fed/2/a', 'live')},
	  q{SELECT stream_trim('fed/1/a', 2)},
	  q{SELECT stream_seek_feed('model', 'fed/', min(feed_seq)) FROM stream_read_feed('fed/')};
	return;
}

# Stream "work/parked" has failed for good, and "work/half" is half done.
sub _fill_groups_and_defaults
{
	my ($db) = @_;

	$db->run($_)
	  for q{SELECT stream_set_defaults('work/', max_age => '1 year')},
	  q{SELECT stream_create_group('crew', 'work/', max_attempts => 1)},
	  q{SELECT stream_append_batch('work/parked', '{a,b}')},
	  q{SELECT stream_fail(claim, stream, seq, 'why') FROM stream_claim('crew', 1)},
	  q{SELECT stream_append_batch('work/half', '{a,b}')},
	  q{SELECT stream_ack(claim) FROM stream_claim('crew', 1)};
	return;
}

sub fill_sample
{
	my ($node, $dbname) = @_;
	my ($db,   $other)  = map { session($node, dbname => $dbname) } 1 .. 2;

	$db->run(
		q{
SELECT stream_append_batch('text', ARRAY['one', E'tab\t line\n \\\\N', '', 'żółć']);
SELECT stream_append('binary', '\x00ff5c'::bytea);
SELECT stream_append('json', '{"b": 1,"a":2}'::json), stream_append('json', '{"b": 1,"a":2}'::jsonb);
SELECT stream_append('large', string_agg(md5(n::text), ''))
FROM generate_series(1, 5000) AS n;
SELECT stream_append_batch('keyed', ARRAY['a', 'b'], key => 'first');
SELECT stream_append('keyed', 'c', key => 'second');
SELECT stream_append_batch(name, ARRAY['a', 'b', 'c', 'd'])
FROM unnest(ARRAY['trimmed', 'emptied', 'closed', 'orders', 'capped']) AS name;
SELECT stream_trim('trimmed', 3), stream_trim('emptied', 5);
SELECT stream_close('closed', 'cancelled');
SELECT stream_seek('billing', 'orders', 2);
SELECT stream_configure('capped', max_entries => 4);
SELECT stream_create('configured', '30 days', 1000, '1 year', '12 hours', '{"a": [1]}');
SELECT stream_grant('auditor', 'read', 'te'),
	stream_grant('Odd "Name', 'append', 'odd/'),
	stream_grant('public', 'read', 'closed');

CREATE TABLE captured (id integer);
CREATE TRIGGER capture AFTER INSERT ON captured FOR EACH ROW EXECUTE FUNCTION stream_capture('changes');
INSERT INTO captured VALUES (1);
GRANT SELECT ON captured TO pg_database_owner;

-- Long expired, and kept by its checkpoint alone.
SELECT stream_append_batch('unread', ARRAY['a', 'b']);
SELECT stream_seek('slow', 'unread', 1);
SELECT stream_configure('unread', ttl => '1 ms');
});

	$db->run(q{SELECT stream_append('holed', 'a')});
	$other->run(q{BEGIN; SELECT stream_append('holed', 'rolled back')});
	$db->run(q{SELECT stream_append('holed', 'c')});
	$other->run('ROLLBACK');

	my $has_groups = _is_past_first_version($db);
	_fill_groups_and_defaults($db) if $has_groups;

	$db->run(q{SELECT stream_schedule('planned', 'a', '2999-01-01', 'k'), stream_schedule('planned', '\x00'::bytea, '2999-01-01')})
	  if _has_scheduling($db);

	_fill_feed($db) if _has_feeds($db);

	$db->run(q{SELECT stream_append('deleted', 'a')});
	my $last_id = $db->value(q{SELECT stream_id FROM stream_info('deleted')});
	$db->run(q{SELECT stream_delete('deleted')});

	return {
		text       => describe_sample($node, $dbname),
		last_id    => $last_id,
		has_groups => $has_groups,
		has_feeds  => _has_feeds($db)
	};
}

sub describe_streams
{
	my ($db) = @_;

	# A read on a logical copy stops at each gap, so there every entry gets a cursor of its own.
	my $reads =
	  $db->value('SELECT count(*) FROM pg_subscription_rel')
	  ? 'JOIN stream_entries AS e USING (stream_id), stream_read(l.stream, e.seq - 1, 1)'
	  : ', stream_read(l.stream)';

	return join "\n", map { $db->text($_) } (
		'SELECT * FROM stream_list()',
		qq{SELECT r.stream, r.seq, md5(r.data), md5(r.bytes), r.end_status, r.created_at
		FROM stream_list() AS l $reads AS r ORDER BY 1, 2},
		'SELECT * FROM stream_consumers ORDER BY 1, 2');
}

sub describe_sample
{
	my ($node, $dbname) = @_;
	my $db = session($node, dbname => $dbname);

	return describe_streams($db) unless _is_past_first_version($db);
	return join "\n", describe_streams($db),
	  grep { $_ ne '' } map { $db->text($_) } (
		'SELECT * FROM stream_defaults ORDER BY 1',
		q{SELECT group_name, prefix, max_attempts, dead_letters, lag, missed
		FROM stream_groups ORDER BY 1},
		q{SELECT consumer, stream, checkpoint, state, attempts, last_error
		FROM stream_lag() WHERE kind = 'group' ORDER BY 1, 2},
		_has_scheduling($db) ? 'SELECT * FROM stream_scheduled ORDER BY 1, 2' : (),
		_has_feeds($db)
		? ( 'SELECT prefix, keep, building FROM stream_feeds',
			'SELECT consumer, prefix, checkpoint FROM stream_feed_consumers',
			'SELECT feed_seq, stream, seq FROM stream_feed_links ORDER BY 1')
		: ());
}

sub _check_numbering
{
	my ($db, $sample) = @_;

	is($db->value(q{SELECT stream_append('text', 'x')}), 5, 'numbering');
	is($db->value(q{SELECT stream_append('emptied', 'x')}),
		5, 'numbering of a stream trimmed to nothing');
	is( $db->value(
			q{SELECT stream_append_batch('keyed', ARRAY['a', 'b'], key => 'first')}
		),
		2,
		'a retry is recognised');
	is($db->sqlstate(q{SELECT stream_append('keyed', 'x', key => 'second')}),
		'ST005', 'a key still belongs to its data');
	is($db->sqlstate(q{SELECT stream_append('closed', 'x')}),
		'ST001', 'a closed stream stays closed');
	is($db->sqlstate(q{SELECT stream_read('trimmed', 1)}),
		'ST003', 'the trim floor holds');
	is($db->text(q{SELECT seq FROM stream_consume('billing', 'orders')}),
		"3\n4", 'a consumer resumes');
	$db->run('INSERT INTO captured VALUES (2)');
	is(kept($db, 'changes'), '1 2', 'a capture trigger goes on');
	is($db->value(q{SELECT stream_append('deleted', 'x')}),
		1, 'a deleted name starts afresh');
	cmp_ok($db->value(q{SELECT stream_id FROM stream_info('deleted')}),
		'>', $sample->{last_id}, 'with an id that was never used');
	return;
}

sub _check_grants
{
	my ($db) = @_;

	$db->run('SET ROLE auditor');
	is($db->text('SELECT stream FROM stream_list()'),
		"closed\ntext", 'grants to a role and to public');
	is($db->sqlstate(q{SELECT stream_append('odd/1', 'x')}),
		'42501', 'no privilege was gained');
	is($db->sqlstate('TABLE stream_entries'), '42501',
		'the tables stay closed');
	$db->run('SET ROLE "Odd ""Name"');
	is($db->value(q{SELECT stream_append('odd/1', 'x')}),
		1, 'a grant to a role with a quoted name');
	$db->run('RESET ROLE');
	return;
}

sub _check_groups
{
	my ($db) = @_;

	$db->run(q{SELECT stream_append('work/new', 'a')});
	is( $db->text(q{SELECT stream, seq FROM stream_claim('crew') ORDER BY 1}),
		"work/half|2\nwork/new|1",
		'a group resumes, and keeps a stream parked');
	is($db->value(q{SELECT max_age FROM stream_info('work/new')}),
		'1 year', 'settings by prefix apply');
	return;
}

sub _check_feed
{
	my ($db) = @_;

	$db->run(q{SELECT stream_append('fed/1/a', 'new')});
	is($db->text(q{SELECT coalesce(data, kind) FROM stream_claim_feed('model', 'fed/')}),
		"removed\nlive\nnew", 'a feed consumer resumes');
	is($db->text(q{SELECT data FROM stream_read_feed('fed/2/')}), "history\nlive", 'a part can be read');
	return;
}

sub _check_workers
{
	my ($db, $reader) = @_;

	$db->run(q{SELECT stream_append_batch('capped', ARRAY['e', 'f'])});
	is($reader->until_seq(6)->[-1][1], 'f', 'appends are announced');
	wait_first_seq($db, 'capped', 3);
	is(kept($db, 'capped'), '3 4 5 6', 'max_entries is enforced');

	retention_pass($db);
	is($db->text(q{SELECT data FROM stream_consume('slow', 'unread')}),
		'b', 'a lagging checkpoint still holds off the ttl');
	wait_gone($db, 'unread');
	wait_swept($db);
	is(orphans($db), 0, 'no row is without its stream');
	return;
}

sub sample_works_ok
{
	my ($node, $dbname, $sample, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return subtest $name => sub {
		my $db = session($node, dbname => $dbname);

		is(describe_sample($node, $dbname),
			$sample->{text}, 'streams, settings, entries and checkpoints');
		_check_numbering($db, $sample);
		_check_grants($db);
		_check_groups($db) if $sample->{has_groups};
		_check_feed($db)   if $sample->{has_feeds};
		_check_workers($db, listen_reader($node, 'capped', dbname => $dbname));
	};
}

1;
