# What a commit announces, on which channels, and in what payloads.

use strict;
use warnings;

use List::Util qw(max uniq);
use StreamsTest;
use Test::More;

my $node   = start_node('main');
my $writer = session($node);

sub summary
{
	my ($listener) = @_;
	return [ sort map { "$_->{channel} <- @{ $_->{names} }" }
		  @{ $listener->heard } ];
}

sub append_all
{
	my ($session, @names) = @_;
	$session->run(q{SELECT stream_append(name, 'x') FROM unnest($1::text[]) name},
		\@names);
	return;
}

subtest 'both channels' => sub {
	my $listener = listener($node, [ 'chat:42', 'streams' ]);
	my $both     = [ 'chat:42 <- chat:42', 'streams <- chat:42' ];

	for my $call (
		q{stream_append('chat:42', 'secret')},
		q{stream_append_batch('chat:42', '{a,b,c}')},
		q{stream_close('chat:42')},
		q{stream_delete('chat:42')})
	{
		$writer->run("SELECT $call");
		is_deeply(summary($listener), $both, $call);
	}

	append_all($writer, 'chat:43');
	is_deeply(
		summary($listener),
		['streams <- chat:43'],
		"another stream stays off this stream's channel");

	append_all($writer, ('chat:42') x 50);
	is_deeply(summary($listener), $both, 'many appends, one announcement');

	append_all($writer, 'streams');
	is_deeply(
		[ uniq @{ summary($listener) } ],
		['streams <- streams'],
		'a stream may be named like the shared channel');
};

subtest 'a channel is served for as long as anyone listens' => sub {
	my ($first, $second) = map { listener($node, ['lasting']) } 1 .. 2;

	$first->run('LISTEN lasting');
	$first->disconnect;
	$writer->wait_for('SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $first->pid);
	append_all($writer, 'lasting');
	is_deeply(summary($second), ['lasting <- lasting'], 'after another listener has gone');

	$second->run(q{DO $$ BEGIN EXECUTE 'LISTEN nested'; END $$});
	append_all($writer, 'nested');
	is_deeply(summary($second), ['nested <- nested'], 'and for a LISTEN inside a function');
};

subtest 'channels that nobody listens to' => sub {
	my $stuck = session($node);
	my $usage = 'SELECT pg_notification_queue_usage()';
	my @names = map { "unheard:$_" } 1 .. 2000;

	$stuck->run('LISTEN elsewhere');
	$stuck->run('BEGIN');

	# PostgreSQL 19 moves a listener on by itself, unless a notification waits for it.
	$writer->run('NOTIFY elsewhere');
	$writer->run(q{SELECT count(pg_notify(name, name)) FROM unnest($1::text[]) name}, \@names);
	my $on_own_channels = $writer->value($usage);
	my $listener        = listener($node, ['streams']);
	append_all($writer, @names);
	is(scalar(map { @{ $_->{names} } } @{ $listener->heard }), 2000, 'the shared channel has every name');
	cmp_ok($writer->value($usage), '<', 1.7 * $on_own_channels, "but theirs take no room in NOTIFY's queue");
};

subtest 'calls that add no entry' => sub {
	my $listener = listener($node, ['streams']);

	$writer->run(q{SELECT stream_append('keyed', 'x', key => 'k')});
	is($listener->announced, 'keyed', 'the first attempt is announced');
	$writer->run(
		q{SELECT stream_append_batch('keyed', '{}'), stream_touch('keyed');
		SELECT * FROM stream_consume('c', 'keyed')});
	is($listener->announced, '', 'an empty batch, a touch and a consume are not');
};

subtest 'names over 63 bytes' => sub {
	my %channel_bytes = (
		'a' x 63                         => 63,
		'b' x 64                         => 63,
		'c' x 255                        => 63,
		'd' x 62 . "\xc3\xa9"            => 62,
		'e' x 61 . "\xe2\x82\xac"        => 61,
		'f' x 60 . "\xf0\x9f\x98\x80"    => 60,
		'g' x 59 . "\xf0\x9f\x98\x80end" => 63,
		'Mixed "Case", with spaces'      => 25,
	);

	for my $name (sort keys %channel_bytes)
	{
		my $channel = substr $name, 0, $channel_bytes{$name};
		my $label   = substr($name, 0, 1) . ', ' . length($name) . ' bytes';

		is($writer->value('SELECT stream_channel($1)', $name),
			$channel, "$label: stream_channel");

		# LISTEN is given the whole name, and cuts it itself.
		my $listener = listener($node, [$name]);
		append_all($writer, $name);
		is_deeply(summary($listener), ["$channel <- $name"],
			"$label: LISTEN hears the full name");
	}

	my @twins    = map { 'h' x 63 . $_ } 1 .. 3;
	my $listener = listener($node, [ 'h' x 63 ]);

	append_all($writer, @twins);
	is_deeply([ sort map { @{ $_->{names} } } @{ $listener->heard } ],
		\@twins, 'streams that share a channel are all named on it');
};

subtest 'a single-byte encoding' => sub {
	my $name = "\xc3\xa9" x 70;

	create_database($node, 'latin', 'ENCODING LATIN1 TEMPLATE template0');
	my $listener = listener($node, [$name], dbname => 'latin');
	append_all($listener, $name);
	is_deeply(
		summary($listener),
		[ "\xc3\xa9" x 63 . " <- $name" ],
		"the cut counts bytes in the database's encoding");
};

subtest 'UTF-8 in a SQL_ASCII database' => sub {
	my $name = "\xc3\xa9" x 40;

	create_database($node, 'ascii', 'ENCODING SQL_ASCII TEMPLATE template0');
	my ($utf8, $raw) = map { listener($node, [], dbname => 'ascii') } 1 .. 2;
	$utf8->run('SET client_encoding = UTF8; SET client_min_messages = error');
	$raw->run('SET client_encoding = SQL_ASCII; SET client_min_messages = error');

	my $channel = $utf8->value('SELECT stream_channel($1)', $name);
	is($channel, "\xc3\xa9" x 31, 'stream_channel cuts between characters');
	is($utf8->sqlstate(qq{LISTEN "$name"}), '22021', 'LISTEN is refused where its own cut could not be sent');

	$utf8->listen_to($channel);
	$raw->listen_to($name);
	append_all($utf8, $name);
	is_deeply(summary($utf8), ["$channel <- $name"], 'a UTF-8 client hears the name');
	is_deeply(summary($raw), ["$channel\xc3 <- $name"], "and so does another, on LISTEN's cut");
};

subtest 'payload packing' => sub {
	my $listener = listener($node, [ 'streams', 'p' x 63 ]);

	# 32 names of 249 bytes make 7,999 bytes, the most that NOTIFY takes; 63 of
	# 126 bytes would make 8,000.
	for my $length (126, 249, 255)
	{
		my @names = map { 'p' x ($length - 3) . $_ } 100 .. 299;

		append_all($writer, @names);
		my $heard = $listener->heard;

		for my $channel ('streams', 'p' x 63)
		{
			is_deeply(
				[
					sort map { @{ $_->{names} } }
					grep     { $_->{channel} eq $channel } @$heard
				],
				\@names,
				"$length bytes: each name once and whole on "
				  . substr($channel, 0, 7));
		}
		cmp_ok(
			max(map { length $_->{payload} }
				  grep { $_->{channel} eq 'streams' } @$heard),
			'>', 7000,
			"$length bytes: the shared channel fills its payloads");
	}
};

done_testing();
