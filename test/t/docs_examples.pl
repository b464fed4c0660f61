# The manual's examples run and print what it says, and each function and view
# has a reference entry that agrees with the catalog.
#
# Each page gets a new database and one psql.  A "sql" block must print the
# "text" block right below it or, without one, raise no error or warning.
# Comments above a block, which readers do not see, can set the scene:
#
#   <!-- other session: SQL -->   runs there first
#   <!-- wait for: SQL -->        is repeated until it gives true
#   <!-- numbers vary -->
#   <!-- not run -->

use strict;
use warnings;

use File::Basename qw(basename);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use StreamsTest;
use StreamsTest::Operations;
use Test::More;

# The code in these is that of files in examples/, and is tested there.
my %is_elsewhere =
  map { ("$_.md" => 1) }
  qw(clients demo drivers frameworks pooling sharding standbys);

my $NOTIFICATION = qr/^Asynchronous notification .*\n/m;
my $EXAMPLE      = qr/((?:^<!--.*-->\n)*)^```sql\n((?s).*?)^```\n
	(?:```text\n((?s).*?)^```\n)?/mx;

my $node = start_node('main', conf => $FAST_RETENTION);
my ($psql, $input, $output);

sub printed_by
{
	my ($sql) = @_;

	$input .= "$sql\\echo END OF EXAMPLE\n";
	wait_until(
		"psql to run: $sql",
		sub { $psql->pump_nb; $output =~ s/END OF EXAMPLE\n\z// });
	return substr $output, 0, length $output, '';
}

sub count_notifications { return scalar(() = $_[0] =~ /$NOTIFICATION/g); }

sub comparable
{
	my ($text, $numbers_vary) = @_;

	# Notifications come when they come.
	$text = join '', $text =~ s/$NOTIFICATION//gr, $text =~ /$NOTIFICATION/g;
	$text =~ s/with PID \d+/with a PID/g;
	$text =~ s/ +$//mg;
	$text =~ s/^\n//mg;
	return $text unless $numbers_vary;
	return $text =~ s/[\d.]+/0/gr =~ s/([- ])\1+/$1/gr =~ s/^ //mgr;
}

sub example_ok
{
	my ($sql, $expected, $numbers_vary, $name) = @_;
	my $printed = printed_by($sql);

	return unlike($printed, qr/^(?:ERROR|WARNING):/m, $name)
	  unless defined $expected;
	wait_until(
		"the notifications of $name",
		sub {
			return 1
			  if count_notifications($printed) >= count_notifications($expected);
			$printed .= printed_by("SELECT \\gset\n");
			return 0;
		});
	return is(comparable($printed, $numbers_vary),
		comparable($expected, $numbers_vary), $name);
}

sub run_page
{
	my ($page, $text) = @_;

	session($node)->run($_)
	  for 'SET client_min_messages = warning',
	  'DROP DATABASE IF EXISTS app (FORCE)', 'CREATE DATABASE app';
	my ($other, $observer) = map { session($node, dbname => 'app') } 1 .. 2;
	$other->run('CREATE EXTENSION streams')
	  unless $text =~ /^CREATE EXTENSION streams;/m;

	($input, $output) = ('', '');
	$psql = IPC::Run::start(
		[
			qw(psql -Xq --pset=footer=off),
			$node->connstr('app') . ' client_encoding=UTF8'
		],
		'<', \$input, '>&', \$output);
	while ($text =~ /$EXAMPLE/g)
	{
		my ($comments, $sql, $expected) = ($1, $2, $3);
		my $line = 1 + substr($text, 0, $-[2]) =~ tr/\n//;

		next if $comments =~ /not run/;
		$other->run($_)         for $comments =~ /other session: (.*) -->/g;
		$observer->wait_for($_) for $comments =~ /wait for: (.*) -->/g;
		example_ok($sql, $expected, scalar $comments =~ /numbers vary/,
			"$page, line $line");
	}
	$input .= "\\q\n";
	$psql->finish;
	return;
}

for my $path ('../README.md', glob '../docs/*.md')
{
	my $page = basename($path);
	my $text = slurp_file($path);

	run_page($page, $text) if $text =~ $EXAMPLE && !$is_elsewhere{$page};
}

# A reference entry is a section whose heading is the name of a function or view.
my %entry = map { slurp_file($_) =~ /^## (stream_\w+)\n(.*?)(?=^## |\z)/msg }
  glob '../docs/*.md';
my $index   = slurp_file('../docs/reference.md');
my $catalog = session($node);

# The arguments of a function as the manual writes them, without the brackets.
# Of several overloads, the manual shows the one for text, which is the first.
sub arguments_of
{
	my ($name) = @_;
	my $arguments = $catalog->text(
		'SELECT pg_get_function_arguments(min(oid)) FROM pg_proc WHERE proname = $1', $name);

	for ($arguments)
	{
		s/::(?:timestamp with time zone|\w+)(?:\[\])?//g;
		s/ DEFAULT NULL//g;
		s/ DEFAULT / = /g;
		s/\bIN //g;
		s/timestamp with time zone/timestamptz/g;
		s/'00:00:00'/'0'/g;
		s/'00:00:(\d\d)'/'$1 s'/g;
	}
	return $arguments;
}

# Returns the arguments in the signature with which an entry opens.
sub arguments_in
{
	my ($name) = @_;
	my ($arguments) = $entry{$name} =~ /\A\n```\n(?:CALL )?$name\((.*?)\)/s;

	return ($arguments // 'no signature') =~ s/\s*\[(?!\])|(?<!\[)\]//gr =~ s/\s+/ /gr;
}

my $functions = $catalog->column(
	q{SELECT DISTINCT proname FROM pg_proc WHERE proname ~ '^stream_(?!get_|guard$)'});
my $views = $catalog->column(q{SELECT viewname FROM pg_views WHERE viewname ~ '^stream_'});
my @names = sort @$functions, @$views;

is_deeply([ sort keys %entry ], \@names, 'each function and view has its own entry');
is_deeply([ grep { $index !~ /`$_`/ } @names ], [], 'the index lists them all');
is_deeply([ grep { $entry{$_} !~ /^```sql\n[^`]*\b$_\b/m } sort keys %entry ],
	[], 'each entry has an example that uses it');

# The arguments of a trigger function are not in the catalog.
is(arguments_in($_), arguments_of($_), "the signature of $_")
  for grep { $entry{$_} && $_ ne 'stream_capture' } @$functions;

done_testing();
