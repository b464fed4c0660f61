package StreamsTest::Listener;

# A session that can tell what was announced, and what was not.
#
#   new(node, [channel...], %options)   Options: those of a session.
#   heard       takes every notification that earlier transactions cause
#   announced   the same, as the sorted names on channel "streams", joined
#               by spaces

use strict;
use warnings;

use parent 'StreamsTest::Session';

sub new
{
	my ($class, $node, $channels, %options) = @_;
	my $self = $class->SUPER::new($node, %options);

	$self->listen_to('sentinel', @$channels);
	return $self;
}

# A tick has no order within it, so the first sentinel may overtake what was
# queued before it.  The second goes out in a later tick.
sub heard
{
	my ($self) = @_;
	my @heard;

	for (1 .. 2)
	{
		$self->run(q{SELECT stream_append('sentinel', '')});
		push @heard, @{ $self->notifications_until('sentinel') };
	}
	$_->{names} = [ grep { $_ ne 'sentinel' } split /\n/, $_->{payload} ]
	  for @heard;
	return [ grep { @{ $_->{names} } } @heard ];
}

sub announced
{
	my ($self) = @_;
	return join ' ', sort map { @{ $_->{names} } }
	  grep { $_->{channel} eq 'streams' } @{ $self->heard };
}

1;
