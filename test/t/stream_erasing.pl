# Erasing an entry by UPDATE, beside everything that looks for it or removes it.

use strict;
use warnings;

use StreamsTest;
use StreamsTest::Operations;
use Test::More;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($db, $eraser, $other) = map { session($node) } 1 .. 3;

# This keeps the updates from being HOT, as a full page would.
$db->run('CREATE INDEX ON stream_entries (data)');

sub begin_erasing
{
	my ($stream, $seq, $value) = @_;

	$eraser->run('BEGIN');
	$eraser->run(
		q{UPDATE stream_entries SET data = $3
		WHERE seq = $2 AND stream_id = (SELECT stream_id FROM stream_info($1))},
		$stream, $seq, $value);
	return;
}

# The answer to a call that must not wait, or else its SQLSTATE.
sub at_once
{
	my ($sql) = @_;

	$other->run(q{SET lock_timeout = '1 s'});
	my $outcome = $other->attempt($sql);
	$other->run('RESET lock_timeout');
	return $outcome->{state} eq '00000' ? $outcome->{rows}[0][0] : $outcome->{state};
}

subtest 'an open UPDATE is no open append' => sub {
	$db->run(q{SELECT stream_append('s', 'a', key => 'k')});
	begin_erasing('s', 1, undef);
	is(at_once(q{SELECT stream_append('s', 'a', key => 'k', expected_seq => 0)}), 1, 'a retry gets its seq');
	is(at_once(q{SELECT count(*) FROM stream_consume('c', 's')}), 1, 'a first consumer gets the entry');
	is(at_once(q{SELECT stream_append('s', 'b', expected_seq => 1)}), 2, 'an append goes behind it');
	$eraser->run('COMMIT');

	$other->run(q{BEGIN; SELECT stream_append('s', 'open')});
	begin_erasing('s', $db->value(q{SELECT stream_append('s', 'behind')}), '');
	is($db->text(q{SELECT pid FROM stream_blockers('s')}), $other->pid, 'and it is not listed as a blocker');
	$_->run('COMMIT') for $eraser, $other;
};

for my $level ('READ COMMITTED', 'REPEATABLE READ')
{
	for my $end (qw(COMMIT ROLLBACK))
	{
		my $stream = "$level $end";

		$db->run(q{SELECT stream_append_batch($1, '{a,b,c,d}')}, $stream);
		begin_erasing($stream, 2, '');
		$other->run("BEGIN ISOLATION LEVEL $level");
		$other->start('SELECT stream_trim($1, 4)', $stream);
		$other->wait_blocked;
		$eraser->run($end);
		is_deeply($other->outcome->{rows}, [ [3] ], "a trim in $level goes on after the UPDATE's $end");
		$other->run('COMMIT');
		is($db->text('SELECT first_seq FROM stream_info($1)', $stream), 4, 'and leaves the rest');
	}
}

subtest 'retention passes by' => sub {
	my $position = log_position($node);

	$db->run(q{SELECT stream_append_batch(name, '{a,b,c,d}') FROM unnest('{capped,deleted}'::text[]) name});
	$eraser->run(
		q{BEGIN;
		UPDATE stream_entries SET data = NULL
		WHERE seq IN (2, 4) AND stream_id IN (SELECT stream_id FROM stream_catalog WHERE name IN ('capped', 'deleted'))});
	$db->run(q{SET lock_timeout = '1 s'; SELECT stream_configure('capped', max_entries => 1), stream_delete('deleted')});
	wait_first_seq($db, 'capped', 2);
	retention_pass($db);
	is(kept($db, 'capped'), '2 3 4', 'it stops before the entry, and serves other streams');

	$eraser->run('COMMIT');
	wait_first_seq($db, 'capped', 4);
	wait_swept($db);
	is_deeply(complaints($node, $position), [], 'and finishes afterwards, without an error');
};

subtest 'retention passes by a request that is locked' => sub {
	my $position = log_position($node);

	# Retention skips the stream, and so leaves the request, while its row is locked.
	$other->run(q{BEGIN; SELECT stream_touch('capped')});
	$db->run(q{SELECT stream_append('capped', 'e')});
	cmp_ok($eraser->value('BEGIN; SELECT count(*) FROM (SELECT FROM stream_rechecks FOR UPDATE) r'), '>', 0, 'there is one');
	$other->run('COMMIT');
	wait_first_seq($db, 'capped', 5);
	$eraser->run('COMMIT');
	is_deeply(complaints($node, $position), [], 'without an error');
};

# No lock can hold a retry in the middle of its index scan, so the two race.
subtest 'a retry beside a loop of UPDATEs' => sub {
	$db->run(
		q{SELECT stream_append('raced', 'x', key => 'k');
		CREATE FUNCTION retry(expected bigint) RETURNS text LANGUAGE plpgsql AS $$
		BEGIN
			RETURN stream_append('raced', 'x', key => 'k', expected_seq => expected);
		EXCEPTION WHEN OTHERS THEN
			RETURN SQLSTATE;
		END $$});
	my $id   = $db->value(q{SELECT stream_id FROM stream_info('raced')});
	my $load = start_load(
		$node,
		clients => 2,
		script  => qq{UPDATE stream_entries SET data = CASE data WHEN 'x' THEN '' ELSE 'x' END WHERE stream_id = $id});
	my %seen;

	$db->wait_for(q{SELECT data = '' FROM stream_read('raced')});
	for (1 .. 100)
	{
		$seen{$_} = 1 for @{ $db->column('SELECT DISTINCT retry(nullif(n % 2, 1)) FROM generate_series(1, 200) n') };
	}
	$load->stop;
	is_deeply([ sort keys %seen ], [ 1, 'ST005' ], 'gets the first seq or ST005');
};

done_testing();
