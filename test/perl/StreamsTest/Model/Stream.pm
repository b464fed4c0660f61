package StreamsTest::Model::Stream;

# One life of a stream name in the model, from creation to deletion.
#
#   created, deleted   the writes that did so
#   entries            {seq, write, payload, end_status, key, call, trimmed}
#   checkpoints        by consumer, versions {seq, write}; no seq: dropped
#   metadata           versions {value, write}
#   row_writes         the writes that changed its catalog row

use strict;
use warnings;

use List::Util qw(any max);

sub new
{
	my ($class, $name, $write) = @_;
	return bless {
		name        => $name,
		created     => $write,
		entries     => [],
		checkpoints => {},
		metadata    => [],
		row_writes  => [],
	}, $class;
}

sub _surviving
{
	my ($items) = @_;
	@$items = grep { $_->{write}{state} ne 'aborted' } @$items;
	return @$items;
}

# Committed or still able to commit, trimmed ones included.
sub entries  { return _surviving($_[0]{entries}); }
sub metadata { return _surviving($_[0]{metadata}); }

sub checkpoints
{
	my ($self, $consumer) = @_;
	return _surviving($self->{checkpoints}{$consumer} //= []);
}

sub highest_seq
{
	return max 0, map { $_->{seq} } @_;
}

sub tail { return highest_seq($_[0]->entries); }

# $judge is "sees" or "counts".
sub last_seq
{
	my ($self, $client, $judge) = @_;
	return highest_seq(grep { $client->$judge($_->{write}) } $self->entries);
}

# Whoever changes the catalog row starts from its latest version, and from then
# on sees that, however old the snapshot.
sub row_judge
{
	my ($self, $client) = @_;
	return (any { $client->owns($_) } @{ $self->{row_writes} })
	  ? 'counts'
	  : 'sees';
}

sub floor
{
	my ($self, $client) = @_;
	my $judge = $self->row_judge($client);

	return highest_seq(grep { $client->$judge($_->{trimmed}) }
		  $self->entries);
}

sub end_entry
{
	my ($self) = @_;
	my ($end) = grep { defined $_->{end_status} } $self->entries;
	return $end;
}

sub add
{
	my ($self, $write, %fields) = @_;
	my $entry = { seq => $self->tail + 1, write => $write, %fields };

	push @{ $self->{entries} }, $entry;
	return $entry;
}

# The never-skip rule.
sub readable
{
	my ($self, $client, $after) = @_;
	my @readable;

	for my $entry (grep { $_->{seq} > $after } $self->entries)
	{
		last unless $client->sees($entry->{write});
		push @readable, $entry;
	}
	return @readable;
}

# As "seq, data, bytes, end_status, stream_id" of a read, with bytes decoded.
sub row
{
	my ($self, $entry) = @_;
	my %payload = (text => '', bytea => '', %{ $entry->{payload} // {} });

	return join '|', $entry->{seq}, @payload{qw(text bytea)},
	  $entry->{end_status} // '', $self->{id};
}

1;
