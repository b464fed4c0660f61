# An application that used pg_notify, with that one word changed.

use strict;
use warnings;

use StreamsTest;
use Test::More;

use constant ROWS => 1_000_000;

my $node = start_node('main');
my ($admin, $listener) = map { session($node) } 1 .. 2;

$admin->run(
	q{CREATE UNLOGGED TABLE items (id int, client int);
	CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM stream_notify('items', NEW.id::text);
		RETURN NULL;
	END $$;
	CREATE TRIGGER announce AFTER INSERT ON items
		FOR EACH ROW EXECUTE FUNCTION announce();
	CREATE SEQUENCE ids});
$listener->listen_to('items', 'end');

sub overflows { return $admin->value('SELECT overflows FROM stream_status'); }

# Passes each payload to $take, up to a message sent now.
sub receive_all
{
	my ($take) = @_;

	$admin->run(q{SELECT stream_notify('end', '')});
	while (1)
	{
		for my $message (@{ $listener->wait_notifications })
		{
			return if $message->{channel} eq 'end';
			$take->($message->{payload});
		}
	}
}

subtest 'many small transactions' => sub {
	start_load(
		$node,
		clients      => 8,
		transactions => 400,
		script       => q{
BEGIN;
INSERT INTO items SELECT nextval('ids'), :client_id FROM generate_series(1, 2);
\if random(1, 10) = 1
ROLLBACK;
\else
COMMIT;
\endif
})->finish;

	my %client_of = map { @$_ } @{ $admin->run('SELECT id, client FROM items') };
	my (%committed, %heard);

	push @{ $committed{ $client_of{$_} } }, $_
	  for sort { $a <=> $b } keys %client_of;
	receive_all(
		sub { push @{ $heard{ $client_of{ $_[0] } // 'rolled back' } }, $_[0] });
	is_deeply(\%heard, \%committed,
		"every committed row is heard once, in its client's order");
	is(overflows(), 0, 'and no commit fell back to the lock');
};

subtest 'a million-row UPDATE' => sub {
	my $shared_memory = 'SELECT sum(allocated_size) FROM pg_shmem_allocations'
	  . q{ WHERE name ~* 'streams'};
	my $before = $admin->value($shared_memory);
	my ($heard, $misplaced) = (0, 0);

	$admin->run(
		sprintf 'CREATE UNLOGGED TABLE large AS SELECT generate_series(1, %d) id',
		ROWS);
	$admin->run(
		q{WITH updated AS (
			UPDATE large SET id = id RETURNING stream_notify('items', id::text))
		SELECT count(*) FROM updated});
	receive_all(sub { $misplaced++ if $_[0] != ++$heard });

	is($heard,                        ROWS,    'every row is heard');
	is($misplaced,                    0,       'once, and in order');
	is(overflows(),                   1,       'through one counted fallback');
	is($admin->value($shared_memory), $before, 'in the same shared memory');
};

done_testing();
