package StreamsTest::Scheduling;

# What the tests of scheduled entries share.  Everything below is exported;
# "db" is a session.
#
# payloads(db, stream)         What a read returns, as "a b [done]".
# wait_payloads(db, stream, text)   Until that is the text.
# writer_pass(db)              Returns once the writer has been past all that is
#                              due by now.  Proves that it leaves something alone.

use strict;
use warnings;

use Exporter 'import';
use StreamsTest::Poll qw(wait_until);

our @EXPORT = qw(payloads wait_payloads writer_pass);

sub payloads
{
	my ($db, $stream) = @_;
	return join ' ',
	  @{ $db->column(q{SELECT coalesce(data, '[' || end_status || ']') FROM stream_read($1)}, $stream) };
}

sub wait_payloads
{
	my ($db, $stream, $text) = @_;

	wait_until("stream $stream to hold \"$text\"", sub { payloads($db, $stream) eq $text });
	return;
}

sub writer_pass
{
	my ($db) = @_;
	my $head = $db->value(q{SELECT coalesce(max(last_seq), 0) FROM stream_info('writer_pass')});

	$db->run(q{SELECT stream_schedule('writer_pass', '', clock_timestamp())});
	$db->wait_for(q{SELECT last_seq > $1 FROM stream_info('writer_pass')}, $head);
	return;
}

1;
