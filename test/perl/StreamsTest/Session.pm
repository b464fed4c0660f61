package StreamsTest::Session;

# One connection.  SQL takes $1, $2, ... (an array reference is an array), or
# is several statements without parameters.  Strings are bytes, booleans are
# 't' and 'f', NULL is undef.  No call waits beyond the deadline.
#
# To the end; these die on an SQL error:
#   run(sql, ...)          rows, as a reference to an array of arrays
#   hashes(sql, ...)       rows, as a reference to an array of hashes
#   column(sql, ...)       first column, as an array reference
#   value(sql, ...)        first column of the first row
#   text(sql, ...)         rows as psql -At prints them
#   wait_for(sql, ...)     repeats until the value is 't'
# These do not:
#   attempt(sql, ...)      {state, message, rows, columns}; state is '00000' on
#                          success and '08006' if the connection is lost
#   sqlstate(sql, ...)     the state alone
#
# In the background:
#   start(sql, ...)        sends the query
#   is_busy                started, and not yet collected?
#   is_ready               has the answer arrived?
#   wait_asleep            until it sleeps in a waiting read
#   wait_blocked           until it waits for a heavyweight lock
#   finish, outcome        collect, as run and as attempt
#
# Notifications are {channel, payload, pid}:
#   listen_to(channel...)
#   notifications          takes those that have arrived
#   notifications_until(channel, line)
#                          takes all up to and including the first on that
#                          channel, with that line in its payload if given
#   wait_notifications     takes those that have arrived, at least one
#
# Also: pid, notices (takes NOTICE and WARNING texts), disconnect.

use strict;
use warnings;

use Carp qw(confess);
use DBD::Pg qw(:async);
use DBI;
use List::Util qw(any);
use StreamsTest::Poll qw(wait_until timeout);

sub new
{
	my ($class, $node, %options) = @_;
	my $dbh = DBI->connect(
		'dbi:Pg:'
		  . $node->connstr($options{dbname} // 'postgres')
		  . ' client_encoding=UTF8 connect_timeout='
		  . timeout(),
		$options{user} // '',
		'',
		{
			AutoCommit                => 1,
			AutoInactiveDestroy       => 1,
			PrintError                => 0,
			RaiseError                => 0,
			pg_bool_tf                => 1,
			pg_enable_utf8            => 0,
			pg_placeholder_dollaronly => 1,
		}) or confess "could not connect: $DBI::errstr";

	return bless {
		node     => $node,
		dbh      => $dbh,
		pid      => $dbh->{pg_pid},
		received => [],
		notices  => [],
	}, $class;
}

sub pid { return $_[0]{pid}; }

sub notices
{
	my ($self) = @_;
	return [ splice @{ $self->{notices} } ];
}

# Closes the socket as a dying client would, also in the middle of a query.
sub disconnect
{
	my ($self) = @_;
	my $dbh = delete $self->{dbh} or return;

	local $SIG{__WARN__} = sub { };
	$dbh->disconnect;
	delete $self->{statement};
	return;
}

sub DESTROY
{
	my ($self) = @_;
	local ($@, $!, $?);
	$self->disconnect unless ${^GLOBAL_PHASE} eq 'DESTRUCT';
	return;
}

# DBD::Pg reports the server's notices as Perl warnings.
sub _notice_handler
{
	my ($self) = @_;
	return sub { push @{ $self->{notices} }, $_[0] };
}

sub _await_input
{
	my ($self, $what, $condition) = @_;

	return wait_until(
		$what,
		$condition,
		sub {
			my $socket = $self->{dbh}{pg_socket};
			confess 'the connection was lost' if $socket < 0;
			vec(my $readable = '', $socket, 1) = 1;
			select($readable, undef, undef, $_[0]);
		});
}

sub start
{
	my ($self, $sql, @parameters) = @_;

	confess "still running: $self->{sql}" if $self->is_busy;
	local $SIG{__WARN__} = $self->_notice_handler;
	$self->{sql}       = $sql;
	$self->{statement} = $self->{dbh}
	  ->prepare($sql, { pg_async => PG_ASYNC, pg_direct => !@parameters })
	  or confess $self->{dbh}->errstr;
	$self->{failure} =
	  $self->{statement}->execute(@parameters) ? undef : $self->_failure;
	return;
}

sub _failure
{
	my ($self) = @_;
	my $state   = $self->{dbh}->state;
	my $message = $self->{dbh}->errstr // 'the connection was lost';

	$state = '08006' if $self->{dbh}{pg_socket} < 0;
	return { state => $state, message => $message, rows => [] };
}

sub is_busy { return defined $_[0]{statement}; }

sub is_ready
{
	my ($self) = @_;

	return 1 if $self->{failure};
	local $SIG{__WARN__} = $self->_notice_handler;
	return $self->{dbh}->pg_ready || $self->{dbh}->err ? 1 : 0;
}

sub outcome
{
	my ($self) = @_;

	$self->_await_input("the answer to: $self->{sql}",
		sub { $self->is_ready });

	local $SIG{__WARN__} = $self->_notice_handler;
	my $statement = delete $self->{statement};
	return delete $self->{failure} if $self->{failure};
	return $self->_failure
	  if !$statement->pg_result
	  || $self->{dbh}->err
	  || $self->{dbh}{pg_socket} < 0;

	# After several statements the column count may be an earlier one's.
	return { state => '00000', rows => [], columns => [] }
	  unless $statement->{NUM_OF_FIELDS} && defined $statement->{NAME}[0];
	return {
		state   => '00000',
		columns => [ @{ $statement->{NAME} } ],
		rows    => $statement->fetchall_arrayref,
	};
}

sub _success
{
	my ($self) = @_;
	my $outcome = $self->outcome;

	confess "$outcome->{state} $outcome->{message}\nin: $self->{sql}"
	  if $outcome->{state} ne '00000';
	return $outcome;
}

sub finish { return $_[0]->_success->{rows}; }

sub attempt
{
	my ($self, @query) = @_;
	$self->start(@query);
	return $self->outcome;
}

sub run
{
	my ($self, @query) = @_;
	$self->start(@query);
	return $self->finish;
}

sub hashes
{
	my ($self, @query) = @_;
	my @hashes;

	$self->start(@query);
	my $outcome = $self->_success;
	@{ $hashes[@hashes] }{ @{ $outcome->{columns} } } = @$_
	  for @{ $outcome->{rows} };
	return \@hashes;
}

sub sqlstate { return shift->attempt(@_)->{state}; }
sub value    { return shift->column(@_)->[0]; }

sub column
{
	return [ map { $_->[0] } @{ shift->run(@_) } ];
}

sub text
{
	return join "\n", map {
		join '|', map { $_ // '' } @$_
	} @{ shift->run(@_) };
}

sub wait_for
{
	my ($self, @query) = @_;
	wait_until($query[0], sub { ($self->value(@query) // '') eq 't' });
	return;
}

sub _wait_event_type
{
	my ($self, $type) = @_;
	my $observer = $self->{observer} //= __PACKAGE__->new($self->{node});

	wait_until(
		"a wait of type $type in: $self->{sql}",
		sub {
			confess "ended without waiting: $self->{sql}\n"
			  . ($self->outcome->{message} // '')
			  if $self->is_ready;
			return $observer->value(
				q{SELECT count(*) FROM pg_stat_activity
				WHERE pid = $1 AND wait_event_type = $2},
				$self->pid, $type);
		});
	delete $self->{observer};
	return;
}

sub wait_asleep  { return $_[0]->_wait_event_type('Extension'); }
sub wait_blocked { return $_[0]->_wait_event_type('Lock'); }

sub listen_to
{
	my ($self, @channels) = @_;
	$self->run(join ';',
		map { 'LISTEN ' . $self->{dbh}->quote_identifier($_) } @channels);
	return;
}

sub _receive
{
	my ($self) = @_;

	local $SIG{__WARN__} = $self->_notice_handler;
	while (my $notification = $self->{dbh}->pg_notifies)
	{
		my ($channel, $pid, $payload) = @$notification;
		push @{ $self->{received} },
		  { channel => $channel, payload => $payload, pid => $pid };
	}
	return $self->{received};
}

sub notifications
{
	my ($self) = @_;
	return [ splice @{ $self->_receive } ];
}

sub wait_notifications
{
	my ($self) = @_;
	$self->_await_input('a notification', sub { @{ $self->_receive } > 0 });
	return $self->notifications;
}

sub notifications_until
{
	my ($self, $channel, $line) = @_;
	my $received = $self->{received};
	my $checked  = 0;

	$self->_await_input(
		"a notification on $channel " . ($line // ''),
		sub {
			$self->_receive;
			while ($checked < @$received)
			{
				my $next = $received->[ $checked++ ];
				next if $next->{channel} ne $channel;
				return 1 if !defined $line;
				return 1 if any { $_ eq $line } split /\n/, $next->{payload};
			}
			return 0;
		});
	return [ splice @$received, 0, $checked ];
}

1;
