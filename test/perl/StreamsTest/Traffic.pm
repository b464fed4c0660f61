package StreamsTest::Traffic;

# Background writers and a listener that keep a ledger of what the server told
# them, so that a test can inject a fault and then hold the server to it.
#
# Each transaction has a unique token.  It appends the token to one of two
# shared streams, creates a stream named after the token, and sends the token
# with stream_notify; every tenth rolls back.  Nobody writes to the token's
# stream again, so no later wake-up can cover for a lost one.
#
#   new(node, %options)   Options: those of a session, and setup (SQL that each
#                         writer runs first).
#   advance(count)        waits for that many more commits; default 30
#   wait_announced(name...)  waits for these names on the shared channel
#   wait_delivered        waits for the wake-ups of all commits so far
#   wait_disconnected     waits until a crash has ended every connection, and
#                         writes off the wake-ups that were still due
#   resume(node)          connects again, with the same ledger
#   stop                  ends the writers
#   finish_ok(name)       stops, and checks the ledger as one test
#
# @SHARED_STREAMS names the two shared streams.

use strict;
use warnings;

use Carp qw(confess);
use File::Temp;
use POSIX             qw(WNOHANG _exit);
use StreamsTest::Poll qw(wait_until timeout);
use StreamsTest::Session;
use Test::More;
use Time::HiRes qw(sleep);

our @SHARED_STREAMS = ('traffic:a', 'traffic:b');

my $WRITERS = 3;

# Seconds that a writer rests with its append open, which makes transactions
# overlap and leaves the processor to the server's workers.
my $PAUSE = 0.004;

sub new
{
	my ($class, $node, %options) = @_;
	my $self = bless {
		options => \%options,
		ledger  => File::Temp->new,
		offset  => 0,
		map { $_ => [] }
		  qw(ready committed rolled_back announced message failed),
	}, $class;

	$self->resume($node);
	return $self;
}

sub _session
{
	my ($self) = @_;
	return StreamsTest::Session->new($self->{node}, %{ $self->{options} });
}

sub _record
{
	my ($self, $kind, @values) = @_;

	open my $ledger, '>>', $self->{ledger}->filename
	  or confess "could not open the ledger: $!";
	syswrite $ledger, join '', map { "$kind $_\n" } @values;
	close $ledger;
	return;
}

sub _load_ledger
{
	my ($self) = @_;
	my $ledger = $self->{ledger};

	seek $ledger, $self->{offset}, 0;
	while (my $line = <$ledger>)
	{
		my ($kind, $value) = $line =~ /^(\w+) (.*)\n/ or last;
		push @{ $self->{$kind} }, $value;
		$self->{recorded}{$kind}{$value} = 1;
		$self->{offset} += length $line;
	}
	return $self;
}

# Calls step with a session, over and over, in a child process.  The child
# leaves through _exit: the END blocks it inherited would stop the servers.
sub _spawn
{
	my ($self, $setup, $step) = @_;
	my $ready = @{ $self->_load_ledger->{ready} };
	my $pid   = fork // confess "could not fork: $!";

	if ($pid == 0)
	{
		my $is_stopping = 0;
		my $deadline    = time + 2 * timeout();

		local @SIG{qw(TERM INT)} = (sub { $is_stopping = 1 }) x 2;
		eval {
			my $session = $self->_session;
			$session->run($setup) if defined $setup;
			$self->_record(ready => $$);
			$step->($session) until $is_stopping || time > $deadline;
			$session->disconnect;
			1;
		} or $self->_record(failed => $@ =~ s/\n.*//sr);
		_exit(0);
	}
	wait_until('traffic to connect',
		sub { @{ $self->_check_failures->{ready} } > $ready });
	return $pid;
}

sub _write
{
	my ($self, $session) = @_;
	my $count  = ++$self->{transactions};
	my $token  = "token:$$:$count";
	my $stream = $SHARED_STREAMS[ rand @SHARED_STREAMS ];
	my $seq    = $session->value(
		qq{BEGIN;
		SELECT stream_append('$stream', '$token'),
			stream_append('$token', ''), stream_notify('traffic', '$token')});

	sleep($PAUSE);
	if ($count % 10 == 0)
	{
		$session->run('ROLLBACK');
		$self->_record(rolled_back => $token);
		return;
	}
	$session->run('COMMIT');
	$self->_record(committed => "$stream $seq $token");
	return;
}

sub _listen
{
	my ($self, $session) = @_;

	sleep($PAUSE);
	$session->run('SELECT 1');
	for my $notification (@{ $session->notifications })
	{
		$self->_record(
			$notification->{channel} eq 'traffic' ? 'message' : 'announced',
			split /\n/, $notification->{payload});
	}
	return;
}

sub resume
{
	my ($self, $node) = @_;

	$self->{node}     = $node;
	$self->{listener} = $self->_spawn('LISTEN streams; LISTEN traffic',
		sub { $self->_listen(@_) });
	push @{ $self->{writers} },
	  $self->_spawn($self->{options}{setup}, sub { $self->_write(@_) })
	  for 1 .. $WRITERS;
	return;
}

sub _check_failures
{
	my ($self)    = @_;
	my ($failure) = @{ $self->_load_ledger->{failed} };

	confess "traffic failed: $failure" if defined $failure;
	return $self;
}

sub advance
{
	my ($self, $count) = @_;
	my $target = @{ $self->_load_ledger->{committed} } + ($count // 30);

	wait_until('traffic to advance',
		sub { @{ $self->_check_failures->{committed} } >= $target });
	return;
}

sub _wait_received
{
	my ($self, $kind, @expected) = @_;

	wait_until(
		sub { "$kind: $expected[0]" },
		sub {
			my $received = $self->_check_failures->{recorded}{$kind};
			shift @expected while @expected && $received->{ $expected[0] };
			return !@expected;
		});
	return;
}

sub wait_announced
{
	my ($self, @names) = @_;
	return $self->_wait_received(announced => @names);
}

sub wait_delivered
{
	my ($self) = @_;
	my @tokens = map { (split)[2] } @{ $self->_load_ledger->{committed} };

	splice @tokens, 0, $self->{written_off} // 0;
	$self->_wait_received($_ => @tokens) for qw(announced message);
	return;
}

sub _reap
{
	for my $pid (@_)
	{
		wait_until("process $pid to end", sub { waitpid($pid, WNOHANG) });
	}
	return;
}

sub _take_children
{
	my ($self) = @_;
	return (@{ delete $self->{writers} // [] }, delete $self->{listener} // ());
}

sub wait_disconnected
{
	my ($self) = @_;

	_reap($self->_take_children);
	$self->_load_ledger->{failed} = [];
	$self->{written_off} = @{ $self->{committed} };
	return;
}

sub stop
{
	my ($self) = @_;
	my @writers = @{ delete $self->{writers} // [] };

	kill TERM => @writers;
	_reap(@writers);
	return;
}

sub _check_ledger
{
	my ($self)  = @_;
	my $session = $self->_session;
	my $stored  = $session->column(
		q{SELECT concat_ws(' ', stream, seq, data)
		FROM stream_read_many($1, max_entries => 1000000)}, \@SHARED_STREAMS);
	my %is_stored = map { $_ => 1 } @$stored;
	my %is_seen   = map { $_ => 1 } @{ $self->{message} },
	  map { (split)[2] } @$stored;
	my %uses;

	cmp_ok(scalar @{ $self->{committed} }, '>', 0, 'writers committed');
	is_deeply([ grep { !$is_stored{$_} } @{ $self->{committed} } ],
		[], 'every acknowledged entry is read at its seq');
	is_deeply([ grep { $uses{s/ \S+$//r}++ } @{ $self->{committed} } ],
		[], 'no seq was acknowledged twice');
	is_deeply([ grep { $is_seen{$_} } @{ $self->{rolled_back} } ],
		[], 'nothing that rolled back was read or sent');
	return;
}

sub finish_ok
{
	my ($self, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$self->stop;
	$self->wait_delivered;
	kill TERM => $self->{listener};
	_reap($self->_take_children);
	return subtest($name => sub { $self->_check_ledger });
}

sub DESTROY
{
	my ($self) = @_;
	kill KILL => $self->_take_children;
	return;
}

1;
