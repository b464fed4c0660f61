package StreamsTest;

# What the TAP tests share.  Everything below is exported.
#
#   my $node = start_node('main', conf => 'streams.tick = 5ms');
#   my $writer = session($node);                    # StreamsTest::Session
#   my $reader = listen_reader($node, 'chat');      # StreamsTest::Reader
#   my $load = start_load($node, clients => 4,      # StreamsTest::Load
#       script => q{SELECT stream_append('chat', 'x')});
#   $reader->until_entries(100);
#   $load->stop;
#
# new_node(name, %options)     An initialised PostgreSQL::Test::Cluster, not
#                              started.  Options: conf (lines to add), preload
#                              (default 1), init (hash for Cluster's init),
#                              install_path.
# start_node(name, %options)   The same, started, with the extension created in
#                              database "postgres".
# create_database(node, name, clauses)   A database with the extension.
# session(node, %options)      A connection.  Options: dbname, user.
# listener(node, [channel...], %options) A StreamsTest::Listener.
# listen_reader(node, stream, %options)  A reader woken by LISTEN alone.
# start_load(node, %options)   pgbench in the background.
# wait_until(what, code)       Polls until code returns true, and returns that.  See
#                              StreamsTest::Poll.
# hold_notify_lock(node)       Takes NOTIFY's cluster-wide lock; returns a
#                              function that releases it.
# stall_notifier(node)         The same, and leaves the notifier of database
#                              "postgres" waiting for it in mid-tick, with a
#                              wake-up for the stream "stall".
# major_version(node)          15, 16, ...
#
# Every wait dies at a deadline: PG_TEST_TIMEOUT_DEFAULT seconds.

use strict;
use warnings;

use Exporter 'import';
use PostgreSQL::Test::Cluster;
use StreamsTest::Listener;
use StreamsTest::Load;
use StreamsTest::Poll qw(wait_until);
use StreamsTest::Reader;
use StreamsTest::Session;

our @EXPORT = qw(
  new_node start_node create_database session listener listen_reader
  start_load wait_until hold_notify_lock stall_notifier major_version
);

sub new_node
{
	my ($name, %options) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name,
		install_path => $options{install_path});
	my %init = %{ $options{init} // {} };

	$init{extra} =
	  [ '--encoding=UTF8', '--locale=C', @{ $init{extra} // [] } ];
	$node->init(%init);

	# Cluster logs every statement and, for replication, allows very few
	# connections and buffers.  Neither suits tests under load.
	$node->append_conf(
		'postgresql.conf', q{
log_statement = none
max_connections = 60
shared_buffers = 32MB
});

	# As on a default server; hold_notify_lock depends on it.
	$node->append_conf('postgresql.conf',
		"wal_level = replica\nmax_wal_senders = 2")
	  unless $init{allows_streaming};
	$node->append_conf('postgresql.conf',
		"shared_preload_libraries = 'streams'")
	  if $options{preload} // 1;
	$node->append_conf('postgresql.conf', $options{conf})
	  if defined $options{conf};
	return $node;
}

sub start_node
{
	my $node = new_node(@_);

	$node->start;
	$node->safe_psql('postgres', 'CREATE EXTENSION streams');
	return $node;
}

sub create_database
{
	my ($node, $name, $clauses) = @_;

	session($node)->run("CREATE DATABASE $name " . ($clauses // ''));
	session($node, dbname => $name)->run('CREATE EXTENSION streams');
	return;
}

sub session       { return StreamsTest::Session->new(@_); }
sub listener      { return StreamsTest::Listener->new(@_); }
sub listen_reader { return StreamsTest::Reader->new(@_); }
sub start_load    { return StreamsTest::Load->new(@_); }

# NOTIFY locks "database 0" from just before its commit until the end of it,
# and a commit that waits for a synchronous standby keeps its locks.  So name a
# standby that never comes, and let one transaction alone wait for it.
sub hold_notify_lock
{
	my ($node) = @_;
	my $admin  = session($node);
	my $holder = session($node);

	$admin->run('ALTER SYSTEM SET synchronous_commit = local');
	$admin->run(q{ALTER SYSTEM SET synchronous_standby_names = 'absent'});
	$admin->run('SELECT pg_reload_conf()');
	$holder->run('SET client_min_messages = error');

	# Commits start to wait once the checkpointer has seen the new setting.
	wait_until(
		'a commit to hold the NOTIFY lock',
		sub {
			$holder->finish if $holder->is_busy && $holder->is_ready;
			$holder->start(
				q{BEGIN;
				SET LOCAL synchronous_commit = on;
				SELECT pg_logical_emit_message(true, 'hold', '');
				NOTIFY hold_notify_lock;
				COMMIT}) unless $holder->is_busy;
			return $admin->value(
				q{SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
				WHERE pid = $1 AND wait_event = 'SyncRep'
				  AND classid = 1262 AND objid = 0 AND granted},
				$holder->pid);
		});

	return sub {
		$admin->run('ALTER SYSTEM RESET synchronous_standby_names');
		$admin->run('ALTER SYSTEM RESET synchronous_commit');
		$admin->run('SELECT pg_reload_conf()');
		$holder->finish;
		return;
	};
}

sub stall_notifier
{
	my ($node)  = @_;
	my $release = hold_notify_lock($node);
	my $session = session($node);

	$session->run(q{SELECT stream_append('stall', '')});
	$session->wait_for(
		q{SELECT count(*) = 1 FROM pg_stat_activity
		WHERE backend_type = 'streams notifier' AND datname = 'postgres'
		  AND wait_event_type = 'Lock'});
	return $release;
}

sub major_version
{
	my ($node) = @_;
	return $node->pg_version->major;
}

1;
