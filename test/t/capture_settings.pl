# A captured row reads the same whatever the settings of the session that wrote
# it: as row_to_json prints it for a session that has set nothing.

use strict;
use warnings;

use PostgreSQL::Test::Utils;
use StreamsTest;
use Test::More;

# Few machines have a second locale, so make one.
my $locales = PostgreSQL::Test::Utils::tempdir;
my $german  = 'de_DE.UTF-8';
run_log([ qw(localedef -i de_DE -f UTF-8), "$locales/$german" ])
  or plan skip_all => 'needs localedef and the sources of locales';
local $ENV{LOCPATH} = $locales;

my $node = start_node('main', conf => q{timezone = 'Asia/Kolkata'});
my $db   = session($node);

my $has_xml = $db->sqlstate('SELECT xmlelement(name b)') eq '00000';
$db->run(q{CREATE FUNCTION tagged() RETURNS text RETURN }
	  . ($has_xml ? 'xmlelement(name b, $$\xff$$::bytea)' : 'NULL')
	  . '::text');

$db->run(<<'SQL');
CREATE ROLE writer LOGIN SUPERUSER;
CREATE SCHEMA writer;
CREATE TABLE writer.mine ();
CREATE SCHEMA helpers;
CREATE TABLE helpers.other ();
CREATE TYPE helpers.mood AS ENUM ('calm');
CREATE TEXT SEARCH CONFIGURATION helpers.words (COPY = simple);

-- A cast that formats in every way that a setting can change.
CREATE FUNCTION mood_to_json(helpers.mood) RETURNS json LANGUAGE sql AS $$
	SELECT to_json(concat_ws(' ', 0.1::float8 + 0.2::float8, date '2020-03-04', interval '-1 day +2 hours',
		to_char(timestamptz '2020-03-04 00:00+00', 'TMMonth HH24:MI'), to_char(1234.5, 'L9G999D9'),
		public.tagged(), quote_ident('plain')))
$$;
CREATE CAST (helpers.mood AS json) WITH FUNCTION mood_to_json;

CREATE DOMAIN relation AS regclass;
CREATE TYPE relations AS RANGE (subtype = regclass);
CREATE TYPE nest AS (f float4, span interval, target relation, day daterange);
CREATE TABLE model (f float8, p point, days daterange, span interval, b bytea, price money,
	at timestamptz, during tstzmultirange, own regclass, shared regclass, hidden regclass[], kind regtype,
	words regconfig, ranged relations_multirange, nests nest[], mood helpers.mood, document jsonb, nothing text);
INSERT INTO model VALUES (0.1::float8 + 0.2::float8, point(1 / 3::float8, 2), '[2020-03-04,2020-04-05)',
	'-1 day -2 hours', 'ab\000', 1234.5, '2020-03-04 00:00+00', '{[2020-03-04 00:00+00,)}', 'writer.mine', 'model',
	'{helpers.other}', 'helpers.mood', 'helpers.words', '{[helpers.other,)}',
	ARRAY[(1 / 3::float4, '1 year -1 day', 'helpers.other', '[2020-03-04,)')::nest], 'calm', '{"a": [1.0]}', NULL);

CREATE TABLE captured (LIKE model);
CREATE TRIGGER capture AFTER INSERT ON captured FOR EACH ROW EXECUTE FUNCTION stream_capture('rows');
SQL

my %unusual = (
	DateStyle             => 'SQL,DMY',
	IntervalStyle         => 'sql_standard',
	extra_float_digits    => 0,
	bytea_output          => 'escape',
	xmlbinary             => 'hex',
	quote_all_identifiers => 'on',
	search_path           => 'helpers',
	TimeZone              => 'America/Lima',
	map { $_ => $german } qw(lc_monetary lc_numeric lc_time));
delete $unusual{xmlbinary} unless $has_xml;

sub event_by
{
	my ($writer) = @_;

	$writer->run('INSERT INTO public.captured TABLE public.model');
	return $db->value(
		q{SELECT data::json -> 'new' FROM stream_read('rows') ORDER BY seq DESC}
	);
}

sub as_released
{
	return session($node)->value('SELECT row_to_json(model) FROM model');
}

sub connected_with
{
	my (%settings) = @_;
	local $ENV{PGOPTIONS} = join ' ',
	  map { "-c $_=$settings{$_}" } keys %settings;
	return session($node);
}

my $expected = as_released();
is(event_by($db), $expected, 'under default settings');

for my $name (sort keys %unusual)
{
	my $writer = session($node);

	$writer->run("SET $name = '$unusual{$name}'");
	isnt($writer->value('SELECT row_to_json(model) FROM public.model'),
		$expected, "$name changes how the row prints");
	is(event_by($writer), $expected, 'but not the event');
}
is(event_by(connected_with(%unusual)),
	$expected, 'settings that the client sent');

$db->run("ALTER ROLE writer SET $_ = '$unusual{$_}'")
  for grep { $_ ne 'search_path' } keys %unusual;
my $writer = session($node, user => 'writer');
$writer->run('CREATE TEMP TABLE model ()');
is(event_by($writer), $expected,
	'settings of a role that has a schema and a temporary table');

my $show = 'SELECT ' . join ', ',
  map { "current_setting('$_')" } sort keys %unusual;
my $before = $writer->text($show);
$writer->run('BEGIN');
event_by($writer);
is($writer->text($show), $before, 'the writer keeps its settings');
$writer->run(
	q{SAVEPOINT sound;
	CREATE OR REPLACE FUNCTION public.mood_to_json(helpers.mood) RETURNS json
	LANGUAGE plpgsql AS 'BEGIN RETURN to_json(1 / 0); END'});
is($writer->sqlstate('INSERT INTO captured TABLE public.model'),
	'22012', 'a cast fails');
$writer->run('ROLLBACK TO sound');
is($writer->text($show), $before, 'and it keeps them then too');

$writer->run(
	q{SET search_path = helpers;
	CREATE FUNCTION helper() RETURNS json RETURN '"found"'::json;
	CREATE OR REPLACE FUNCTION public.mood_to_json(mood) RETURNS json
	LANGUAGE plpgsql AS 'BEGIN RETURN helper(); END';
	INSERT INTO public.captured TABLE public.model});
like(
	$writer->value(
		q{SELECT data FROM public.stream_read('rows') ORDER BY seq DESC}),
	qr/"hidden":\["helpers.other"\].*"mood":"found"/,
	q{a cast finds its functions on the writer's path});
$writer->run('ROLLBACK');

# The zone and the locales follow the server and the database.
$db->run(q{ALTER SYSTEM SET timezone = 'Asia/Tokyo'});
$node->reload;
wait_until('the reload to reach new sessions and the launcher',
	sub { as_released() =~ /\+09:00/ && event_by(session($node)) =~ /\+09:00/ });
is(event_by(connected_with(%unusual)),
	as_released(), q{the server's zone after a reload});

$db->run(
	qq{ALTER DATABASE postgres SET lc_monetary = '$german';
	ALTER DATABASE postgres SET timezone = 'Europe/Berlin'});
$expected = as_released();
like($expected, qr/"1\.234,50 .*\+01:00/, q{the database's locale and zone});
is(event_by(connected_with(%unusual, lc_monetary => 'C')),
	$expected, q{go before the server's and the client's});

done_testing();
