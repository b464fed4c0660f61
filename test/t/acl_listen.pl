# Who may LISTEN on the shared channel, whatever it is called.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node  = start_node('main');
my $admin = session($node);

$admin->run(
	q{CREATE ROLE web; CREATE ROLE heir IN ROLE web; CREATE ROLE stranger NOINHERIT IN ROLE web;
	CREATE ROLE auditor; CREATE ROLE keeper; CREATE ROLE watcher IN ROLE pg_monitor;
	ALTER DATABASE postgres OWNER TO keeper;
	SELECT stream_grant('web', 'read', 'chat:'), stream_grant('auditor', 'read');
	SELECT stream_grant('web', privilege) FROM unnest('{append,consume,manage}'::text[]) privilege});

sub as_role
{
	my ($role, %options) = @_;
	my $db = session($node, %options);

	$db->run("SET ROLE $role");
	return $db;
}

# Those of the channels that the session may not listen on.
sub refused
{
	my ($db, @channels) = @_;
	return join ' ', grep { $db->sqlstate(qq{LISTEN "$_"; UNLISTEN *}) eq '42501' } @channels;
}

my $web = as_role('web');

subtest 'without the privilege' => sub {
	is($web->sqlstate($_), '42501', $_)
	  for 'LISTEN streams', 'LISTEN "streams"', 'LISTEN STREAMS',
	  'DO $$ BEGIN LISTEN streams; END $$',
	  q{DO $$ BEGIN EXECUTE 'LISTEN ' || stream_channel('streams'); END $$},
	  q{CREATE FUNCTION pg_temp.f() RETURNS void LANGUAGE sql AS 'LISTEN streams'; SELECT pg_temp.f()};
	is($web->text('SELECT pg_listening_channels()'), '', 'none of them listens');
	like($web->attempt('LISTEN streams')->{message}, qr/stream_grant\(role, 'listen'\)/, 'the hint names the grant');
	is(refused(as_role('watcher'), 'streams'), 'streams', 'pg_monitor is not enough');

	$web->listen_to('chat:1', 'Streams');
	$admin->run(q{SELECT stream_append('chat:1', 'x')});
	is($web->notifications_until('chat:1')->[-1]{payload}, 'chat:1', "a stream's own channel is open");
	is($web->sqlstate('UNLISTEN streams; UNLISTEN *'), '00000', 'and so is UNLISTEN');
};

subtest 'who may' => sub {
	is(refused($admin, 'streams'), '', 'a superuser');
	is(refused(as_role('keeper'), 'streams'), '', "the database's owner");
	is(refused(as_role('auditor'), 'streams'), '', 'a role that may read every stream');

	$admin->run(
		q{CREATE FUNCTION lend() RETURNS void LANGUAGE sql SECURITY DEFINER AS 'LISTEN streams';
		ALTER FUNCTION lend OWNER TO auditor});
	is($web->sqlstate('SELECT lend(); UNLISTEN *'), '00000', "a function with its owner's rights");
};

subtest 'the privilege' => sub {
	is($admin->sqlstate("SELECT stream_$_('web', 'listen', 'chat:')"), '22023', "stream_$_ takes no prefix for it")
	  for qw(grant revoke);
	is($web->sqlstate(q{SELECT stream_grant('web', 'listen')}), '42501', 'a role cannot give it to itself');

	$admin->run(q{SELECT stream_grant('web', 'listen')});
	$web->listen_to('streams');
	$admin->run(q{SELECT stream_append('other', 'x')});
	ok($web->notifications_until('streams', 'other'), 'with it, the role hears every name');
	is($web->sqlstate(q{SELECT stream_read('other')}), '42501', 'and reads no more than before');
	is(refused(as_role('heir'), 'streams'), '', 'a member inherits it');
	is(refused(as_role('stranger'), 'streams'), 'streams', 'unless it inherits nothing');

	$web->run('UNLISTEN *; BEGIN; LISTEN streams');
	$admin->run(q{SELECT stream_revoke('web', 'listen')});
	is($web->sqlstate('LISTEN streams'), '42501', 'a revoke applies inside an open transaction');
	$web->run('ROLLBACK');

	$admin->run(q{SELECT stream_grant('public', 'listen'), stream_set_defaults('secret/', ttl => '1 day')});
	my $stranger = as_role('stranger');
	is(refused($stranger, 'streams'), '', 'public can have it');
	is($stranger->text('SELECT prefix FROM stream_defaults'), '', "it shows no prefix's settings");
	$admin->run(q{SELECT stream_revoke('public', 'listen')});
};

subtest 'the channel under other names' => sub {
	my @channels = qw(streams server everyone database role both mine);
	my $hearer   = listener($node, \@channels);
	my $setting  = 'streams.shared_channel';
	my $check    = sub {
		my ($channel, $label) = @_;

		$hearer->run(q{SELECT stream_append('s', 'x')});
		is(join(' ', map { $_->{channel} } @{ $hearer->heard }), $channel, "$label: the notifier's channel");
		is(refused($web, @channels), $channel, 'is the one that is refused');
	};
	my $reload = sub {
		my ($change, $value) = @_;

		$admin->run($_) for "ALTER SYSTEM $change", 'SELECT pg_reload_conf()';
		wait_until('the reload', sub { session($node)->value("SHOW $setting") eq $value });
	};

	$web->run("RESET ROLE; SET $setting = mine; SET ROLE web");
	$check->('streams', 'SET in the session');
	$reload->("SET $setting = server", 'server');
	$check->('server', 'a reload');

	# Each of these goes before all that were set earlier.
	my @scopes = (
		[ everyone => 'ROLE ALL' ],
		[ database => 'DATABASE postgres' ],
		[ role     => 'ROLE CURRENT_USER' ],
		[ both     => 'ROLE CURRENT_USER IN DATABASE postgres' ]);
	for (@scopes)
	{
		$admin->run("ALTER $_->[1] SET $setting = '$_->[0]'");
		$check->($_->[0], "ALTER $_->[1]");
	}

	$web = as_role('web');
	$admin->run("ALTER $_->[1] RESET $setting") for @scopes;
	$check->('server', 'RESET of what the session began with');
	$reload->("RESET $setting", 'streams');
	$check->('streams', "RESET of the server's");

	$admin->run("ALTER DATABASE postgres SET $setting = ''");
	$check->('', 'turned off');

	my $long = 'n' x 63;
	$admin->run("ALTER DATABASE postgres SET $setting = $long");
	is(refused($web, "${long}more"), "${long}more", 'a long name that LISTEN cuts to it');
	$admin->run("ALTER DATABASE postgres RESET $setting");
};

subtest 'other databases, and the update' => sub {
	$admin->run('CREATE DATABASE plain');
	my $owner = session($node, dbname => 'plain');
	my $db    = as_role('web', dbname => 'plain');

	is(refused($db, 'streams'), '', 'without the extension it is a channel like any');
	$owner->run(q{CREATE EXTENSION streams VERSION '0.2.0'});
	is(refused($db, 'streams'), '', 'and at 0.2.0');

	$owner->run(
		q{CREATE ROLE "Tenant 1"; CREATE ROLE prepared; CREATE ROLE deputy IN ROLE auditor; CREATE ROLE gone;
		SELECT stream_grant(role, 'read', prefix)
		FROM unnest('{web,Tenant 1,prepared,deputy,gone}'::text[]) role, unnest('{a/,b/}'::text[]) prefix;
		SELECT stream_grant('prepared', 'listen'), stream_grant('auditor', 'read'),
			stream_grant('watcher', 'append');
		DROP ROLE gone});
	my $warning = sub {
		$owner->run($_) for 'BEGIN', @_, 'ALTER EXTENSION streams UPDATE', 'ROLLBACK';
		return join '', @{ $owner->notices };
	};
	like($warning->(), qr/WARNING:  .*shared channel: "Tenant 1", web$/m,
		'the update names the readers that may no longer listen');
	like($warning->(q{SELECT stream_grant('public', 'read', 'c/')}), qr/channel: .*\bpublic\b/, 'public among them');
	is($warning->(q{SELECT stream_grant('public', 'listen')}), '', 'it is silent if there are none');
	is($warning->(q{SET LOCAL streams.shared_channel = ''}), '', 'or if the channel is off');

	$db->run('BEGIN; LISTEN streams');
	$owner->run('ALTER EXTENSION streams UPDATE');
	is($db->sqlstate('LISTEN streams'), '42501', 'from then on LISTEN is checked');
	$db->run('ROLLBACK');
	is(refused(as_role('prepared', dbname => 'plain'), 'streams'), '', 'a grant from before the update counts');

	$owner->run('DROP EXTENSION streams');
	is(refused($db, 'streams'), '', 'the check goes with the extension');
};

done_testing();
