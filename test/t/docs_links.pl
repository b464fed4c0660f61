# The manual's links lead somewhere, and every page can be reached.

use strict;
use warnings;

use File::Basename          qw(dirname);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

sub prose { return slurp_file($_[0]) =~ s/^ *```.*?^ *```//msgr; }

sub has_heading
{
	my ($path, $anchor) = @_;

	return grep { $anchor eq lc() =~ s/[^\w -]//gr =~ tr/ /-/r }
	  prose($path) =~ /^#+ (.*)/mg;
}

sub leads_somewhere
{
	my ($from, $link)   = @_;
	my ($page, $anchor) = split /#/, $link;
	my $path = $page eq '' ? $from : dirname($from) . "/$page";

	return -e $path && (!defined $anchor || has_heading($path, $anchor));
}

my @pages = glob '../docs/*.md';
for my $page ('../README.md', @pages)
{
	# The tests run in a copy that has the manual, and not the rest of the tree.
	my @links = prose($page) =~
	  m{\]\(((?:docs/)?(?:[\w-]+\.md(?:#.*?)?|images/.*?)|#.*?)\)}g;

	is_deeply([ grep { !leads_somewhere($page, $_) } @links ],
		[], "the links of $page");
}

my $readme = slurp_file('../README.md');
is_deeply(
	[ grep { index($readme, '(' . s{^\.\./}{}r . ')') < 0 } @pages, '../CHANGELOG.md' ],
	[], 'the README links to every page, and to the changelog');

done_testing();
