# Without shared_preload_libraries writes are refused, and the data stays
# within reach.

use strict;
use warnings;

use StreamsTest;
use Test::More;

my $node = start_node('main');

session($node)->run(
	q{SELECT stream_append_batch('kept', '{one,two}');
	SELECT stream_consume('c', 'kept', 1);
	SELECT stream_create_group('g', 'kept');
	CREATE TABLE captured (at timestamptz);
	CREATE TRIGGER capture AFTER INSERT ON captured
	FOR EACH ROW EXECUTE FUNCTION stream_capture('kept')});
$node->append_conf('postgresql.conf', "shared_preload_libraries = ''");
$node->restart;

my $session = session($node);

subtest 'writes' => sub {
	for my $call (
		q{stream_append('kept', 'x')},
		q{stream_append('new', '\x00'::bytea)},
		q{stream_append_batch('kept', '{x}')},
		q{stream_append_many('{kept}', '{x}')},
		q{stream_append_autonomous('kept', 'x')},
		q{stream_close('kept')},
		q{stream_touch('kept')},
		q{stream_notify('channel', 'x')},
		q{stream_create('new')},
		q{stream_configure('kept', ttl => '1 day')},
		q{stream_set_defaults('kept', ttl => '1 day')},
		q{stream_consume('c', 'kept')},
		q{stream_create_group('new', 'kept')},
		q{stream_claim('g')},
		q{stream_trim('kept', 2)},
		q{stream_delete('kept')})
	{
		is($session->sqlstate("SELECT * FROM $call"), '55000', $call);
	}
	is($session->sqlstate('INSERT INTO captured VALUES (now())'),
		'55000', 'a captured row');
	like($session->attempt(q{SELECT stream_append('kept', 'x')})->{message},
		qr/shared_preload_libraries/, 'the error names the setting');
	is( $session->value(
			q{SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'streams %'}),
		0,
		'no worker is started');
};

is($session->text(q{SELECT seq, data FROM stream_read('kept')}),
	"1|one\n2|two", 'stream_read');
is($session->text(q{SELECT data FROM stream_read_many('{kept}', '{1}')}),
	'two', 'stream_read_many');
is( $session->value(
		q{SELECT count(*) FROM stream_read('kept', 2, wait => '30ms')}),
	0,
	'a waiting read');
is($session->text('SELECT stream, first_seq, last_seq FROM stream_list()'),
	'kept|1|2', 'stream_list');
is($session->text('SELECT * FROM stream_consumers'),
	'c|kept|1|1', 'stream_consumers');
is($session->value(q{SELECT stream_channel('kept')}), 'kept', 'stream_channel');
is($session->sqlstate('SELECT * FROM stream_status'), '00000', 'stream_status');

$node->command_like(
	[ 'pg_dump', 'postgres' ],
	qr/^COPY public\.stream_entries .*\n.*\tone\t.*\n.*\ttwo\t/m,
	'pg_dump has the entries');

is($session->sqlstate('DROP EXTENSION streams CASCADE'), '00000', 'DROP EXTENSION');
is($session->sqlstate('CREATE EXTENSION streams'), '00000', 'CREATE EXTENSION');
is($session->value('SELECT count(*) FROM stream_list()'), 0, 'starts empty');

done_testing();
