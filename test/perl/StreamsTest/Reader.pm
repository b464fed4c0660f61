package StreamsTest::Reader;

# The reader's loop without its fallback timer: LISTEN, read until empty, and
# read again only when notified.  A lost wake-up therefore ends in a timeout.
#
#   new(node, stream, %options)   Options: after, and those of a session.
#   catch_up              reads if notified since the last time; never waits
#   until_entries(count)  follows until it holds that many entries
#   until_seq(seq)        ... until its cursor has reached seq
#   until_end             ... until it has the end entry
#   entries               [seq, data, end_status] of each, as they were read

use strict;
use warnings;

use StreamsTest::Session;

sub new
{
	my ($class, $node, $stream, %options) = @_;
	my $session = StreamsTest::Session->new($node, %options);
	my $self    = bless {
		session => $session,
		stream  => $stream,
		cursor  => $options{after},
		entries => [],
	}, $class;

	$session->listen_to(
		$session->value('SELECT stream_channel($1)', $stream));
	$self->_drain;
	return $self;
}

sub entries { return $_[0]{entries}; }

sub _has_ended
{
	my ($self) = @_;
	return @{ $self->{entries} } && defined $self->{entries}[-1][2];
}

sub _drain
{
	my ($self) = @_;

	until ($self->_has_ended)
	{
		my $rows = $self->{session}->run(
			'SELECT seq, data, end_status FROM stream_read($1, $2)',
			$self->{stream}, $self->{cursor});
		last unless @$rows;
		push @{ $self->{entries} }, @$rows;
		$self->{cursor} = $rows->[-1][0];
	}
	return;
}

sub catch_up
{
	my ($self) = @_;
	$self->_drain if @{ $self->{session}->notifications };
	return $self->{entries};
}

sub _follow_until
{
	my ($self, $is_done) = @_;

	until ($is_done->())
	{
		$self->{session}->wait_notifications;
		$self->_drain;
	}
	return $self->{entries};
}

sub until_entries
{
	my ($self, $count) = @_;
	return $self->_follow_until(sub { @{ $self->{entries} } >= $count });
}

sub until_seq
{
	my ($self, $seq) = @_;
	return $self->_follow_until(sub { ($self->{cursor} // 0) >= $seq });
}

sub until_end
{
	my ($self) = @_;
	return $self->_follow_until(sub { $self->_has_ended });
}

1;
