package StreamsTest::Model::Follower;

# Follows one name through all its lives during the model test, woken either by
# LISTEN or in a waiting read and by nothing else.  Whenever the model says
# there is news, it has to arrive, and be exactly the next committed entries.

use strict;
use warnings;

use List::Util qw(first);
use StreamsTest::Model::Calls qw(ROW_COLUMNS);
use StreamsTest::Model::Client;

my $outsider = StreamsTest::Model::Client->new('follower');

# $style is "listen" or "wait".
sub new
{
	my ($class, $session, $model, $name, $style) = @_;
	my $self = bless {
		session => $session,
		model   => $model,
		name    => $name,
		style   => $style,
	}, $class;

	$session->listen_to($name) if $style eq 'listen';
	return $self;
}

sub _start_read
{
	my ($self, $wait) = @_;

	$self->{session}->start(
		'SELECT ' . ROW_COLUMNS . ' FROM stream_read($1, $2, 1000, $3, $4)',
		$self->{name}, $self->{cursor}, $wait,
		$self->{stream} && $self->{stream}{id});
	return;
}

sub _is_behind
{
	my ($self) = @_;
	my $stream = $self->{stream}
	  // $self->{model}->find($outsider, 'sees', $self->{name})
	  // return 0;
	my $floor = $stream->floor($outsider);

	return 1 if $outsider->sees($stream->{deleted});
	return
	  grep { $_->{seq} > ($self->{cursor} // 0) }
	  $stream->readable($outsider, $floor);
}

sub _fail
{
	my ($self, $problem) = @_;
	die "the follower of $self->{name} ($self->{style}), at "
	  . ($self->{cursor} // 'the start')
	  . ", $problem\n";
}

sub _accept_error
{
	my ($self, $outcome) = @_;
	my $stream = $self->{stream};

	if ($outcome->{state} eq 'ST004' && $outsider->sees($stream->{deleted}))
	{
		delete @$self{qw(stream cursor has_ended)};
	}
	elsif ($outcome->{state} eq 'ST003'
		&& $self->{cursor} < $stream->floor($outsider))
	{
		delete $self->{cursor};
	}
	else
	{
		$self->_fail("got $outcome->{message}");
	}
	return;
}

sub _accept_row
{
	my ($self, $row) = @_;
	my ($seq, $end_status, $id) = @$row[ 0, 3, 4 ];
	my $got = join '|', map { $_ // '' } @$row;
	my $stream = $self->{stream} //=
	  first { $_->{id} == $id } $self->{model}->lives($self->{name});

	# Without a cursor it starts wherever the floor was at the time.
	my $after = $self->{cursor} // StreamsTest::Model::Stream::highest_seq(
		grep { $_->{seq} < $seq && $outsider->sees($_->{trimmed}) }
		  $stream->entries);
	my ($next) =
	    $self->{has_ended}
	  ? $stream->end_entry
	  : $stream->readable($outsider, $after);
	my $expected = $next ? $stream->row($next) : 'nothing';

	$self->_fail("got $got instead of $expected") if $got ne $expected;
	@$self{qw(cursor has_ended)} = ($seq, defined $end_status);
	return;
}

# Returns whether it is worth reading again at once.
sub _collect
{
	my ($self) = @_;
	my $outcome = $self->{session}->outcome;

	$self->_accept_error($outcome) if $outcome->{state} ne '00000';
	$self->_accept_row($_) for @{ $outcome->{rows} };
	return $outcome->{state} ne '00000';
}

sub catch_up
{
	my ($self) = @_;
	my $session = $self->{session};

	while ($self->_is_behind)
	{
		if ($self->{style} eq 'listen')
		{
			$session->wait_notifications;
			do { $self->_start_read('0') } while $self->_collect;
		}
		else
		{
			$self->_start_read('1 day') unless $session->is_busy;
			$self->_collect;
		}
	}
	$self->_start_read('1 day')
	  if $self->{style} eq 'wait' && !$session->is_busy && !$self->{has_ended};
	return;
}

1;
