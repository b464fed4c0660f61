# The limits that come from Postgres itself are as the manual states them.  If
# one of these fails, the page named above it needs to change.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use Test::More;

my $node = start_node('main', init => { allows_streaming => 'logical' });
my $subscriber = start_node('subscriber', conf => 'wal_retrieve_retry_interval = 10ms');
my ($db, $other, $copy) = map { session($_) } $node, $node, $subscriber;

# The servers are alike so far, so each role gets the OID that the other has there.
$db->run('CREATE ROLE web; CREATE ROLE bystander');
$copy->run('CREATE ROLE bystander; CREATE ROLE web');

sub seqs
{
	my ($session, $stream, $after) = @_;
	return join ',', @{ $session->column('SELECT seq FROM stream_read($1, $2)', $stream, $after) };
}

# 'yes', or the SQLSTATE
sub may_read
{
	my ($session, $role, $stream) = @_;

	$session->run("SET ROLE $role");
	my $state = $session->sqlstate('SELECT stream_read($1)', $stream);
	$session->run('RESET ROLE');
	return $state eq '00000' ? 'yes' : $state;
}

sub subscribe
{
	my ($name, $binary) = @_;
	my $connstr = $node->connstr('postgres');

	$copy->run(
		qq{CREATE SUBSCRIPTION $name CONNECTION \$\$$connstr\$\$ PUBLICATION everything
		WITH (copy_data = false, binary = $binary)});
	return;
}

# administration.md: logical replication
{
	$db->run('CREATE PUBLICATION everything FOR ALL TABLES');
	subscribe('as_text', 'false');

	$db->run(q{SELECT stream_append('chat', 'first'), stream_grant('web', 'read', 'text/')});
	$other->run(q{BEGIN; SELECT stream_append('chat', 'slow')});
	$db->run(q{SELECT stream_append('chat', 'quick')});
	$node->wait_for_catchup('as_text');
	is(seqs($db,   'chat', 0), '1',   'a reader on the publisher stops before an open entry');
	is(seqs($copy, 'chat', 0), '1',   'so does one on a copy that has caught up');
	is($copy->sqlstate(q{SELECT stream_read('chat', 1)}), '55000', 'whose next read reports the gap');

	$other->run('COMMIT');
	$node->wait_for_catchup('as_text');
	is(seqs($copy, 'chat', 1), '2,3', 'until the entry has arrived');

	is_deeply([ map { may_read($copy, $_, 'text/1') } qw(web bystander) ],
		[qw(yes 42501)], 'a subscription gives a grant to the role of that name');

	$copy->run('DROP SUBSCRIPTION as_text');
	subscribe('as_binary', 'true');
	$db->run(q{SELECT stream_grant('web', 'read', 'binary/')});
	$subscriber->wait_for_log(qr/cannot replicate a role in table "stream_grants" in binary/);
	is_deeply([ map { may_read($copy, $_, 'binary/1') } qw(web bystander) ],
		[qw(42501 42501)], 'a binary one stops at a grant');

	$copy->run('ALTER SUBSCRIPTION as_binary SET (binary = false)');
	$node->wait_for_catchup('as_binary');
	is_deeply([ map { may_read($copy, $_, 'binary/1') } qw(web bystander) ],
		[qw(yes 42501)], 'and goes on once the option is off');
	$copy->run('DROP SUBSCRIPTION as_binary');
}

# access.md: the tables
{
	$db->run('CREATE ROLE loader IN ROLE pg_write_all_data');
	is(may_read($db, 'loader', 'chat'), '42501', 'pg_write_all_data is no grant');

	$db->run(
		q{SET ROLE loader;
		UPDATE stream_entries SET data = 'rewritten';
		INSERT INTO stream_grants VALUES ('loader', 'read', '');
		RESET ROLE});
	is($db->text(q{SELECT DISTINCT data FROM stream_read('chat')}),
		'rewritten', 'but a member can rewrite entries');
	is(may_read($db, 'loader', 'chat'), 'yes', 'and give itself a grant');
}

# access.md: roles
{
	$db->run('REASSIGN OWNED BY web TO bystander');
	is_deeply([ map { may_read($db, $_, 'text/1') } qw(web bystander) ],
		[qw(yes 42501)], 'REASSIGN OWNED moves no grant');
	$db->run('DROP OWNED BY web');
	is(may_read($db, 'web', 'text/1'), '42501', 'DROP OWNED revokes it');
}

# administration.md: dumps
{
	my $file   = PostgreSQL::Test::Utils::tempdir() . '/schema';
	my $counts = q{SELECT (SELECT count(*) FROM stream_grants),
		(SELECT count(*) FROM stream_group_catalog), (SELECT count(*) FROM stream_defaults)};

	$db->run(q{SELECT stream_create_group('billing', 'order/'), stream_set_defaults('job/', ttl => '1 day')});
	$db->run('CREATE DATABASE restored');
	is($db->text($counts), '1|1|1', 'a database has grants, a group and settings by prefix');
	$node->command_ok([ qw(pg_dump --no-sync --schema-only --format=custom), "--file=$file", 'postgres' ],
		'pg_dump --schema-only');
	$node->command_ok([ qw(pg_restore --exit-on-error --dbname=restored), $file ], 'pg_restore');
	is(session($node, dbname => 'restored')->text($counts), '0|0|0', 'a schema-only dump has none of them');
}

# writing.md: appends inside other statements
$db->run('CREATE TABLE counter (id integer PRIMARY KEY, n bigint); INSERT INTO counter VALUES (1, 0)');
for my $case (
	[ SET       => '1,2', q{UPDATE counter SET n = stream_append('SET', '')} ],
	[ WHERE     => '1,2', q{UPDATE counter SET n = 0 WHERE stream_append('WHERE', '') > 0} ],
	[ RETURNING => '1',   q{UPDATE counter SET n = 0 RETURNING stream_append('RETURNING', '')} ])
{
	my ($clause, $expected, $update) = @$case;

	$other->run('BEGIN; UPDATE counter SET n = n + 1');
	$db->start($update);
	$db->wait_blocked;
	$other->run('COMMIT');
	$db->finish;
	is(seqs($db, $clause, 0), $expected, "for a row just changed, an append in $clause writes $expected");
}

# capture.md: the order of triggers
$db->run(
	q{CREATE TABLE orders (id integer PRIMARY KEY, total integer);
	CREATE FUNCTION fill_total() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN UPDATE orders SET total = 7 WHERE id = NEW.id; RETURN NULL; END';
	CREATE TRIGGER c_capture AFTER INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stream_capture('later');
	CREATE TRIGGER b_fill AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION fill_total();
	CREATE TRIGGER a_capture AFTER INSERT OR UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stream_capture('earlier');
	INSERT INTO orders VALUES (1)});
{
	my $operations = q{SELECT data::json ->> 'op' FROM stream_read($1)};

	is_deeply($db->column($operations, 'later'),
		[qw(UPDATE INSERT)], 'the UPDATE of a trigger with an earlier name is captured before the INSERT');
	is_deeply($db->column($operations, 'earlier'),
		[qw(INSERT UPDATE)], 'but not by a capture trigger whose name sorts first');
}

done_testing();
