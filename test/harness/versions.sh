# shellcheck shell=bash
#
# Other builds of PostgreSQL to test against.  Source it after harness.sh.
# They are kept in CACHE, which is safe to delete.

CACHE=${STREAMS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streams}

# cached NAME COMMAND...
#	Run COMMAND with the folder to fill as its last argument, unless it has
#	succeeded before, and set PG_CONFIG to the pg_config there.
cached() {
	local prefix=$CACHE/$1 lock

	shift
	mkdir -p "$CACHE"
	exec {lock}>"$prefix.lock"
	flock "$lock"
	if [[ ! -e $prefix/complete ]]; then
		rm -rf "$prefix"
		"$@" "$prefix"
		touch "$prefix/complete"
	fi
	exec {lock}>&-
	PG_CONFIG=$prefix/bin/pg_config
}

# select_version MAJOR
#	Set PG_CONFIG to Debian's build of that version if it is installed or is
#	the one Debian ships, and otherwise to conda-forge's.
select_version() {
	[[ $1 =~ ^[0-9]+$ ]] || die "\"$1\" is not a major version"
	if is_debian && [[ -x /usr/lib/postgresql/$1/bin/postgres || $(debian_major) == "$1" ]]; then
		PG_CONFIG=/usr/lib/postgresql/$1/bin/pg_config
	else
		cached "conda-$1" install_from_conda_forge "$1"
	fi
}

install_from_conda_forge() {
	local major=$1 prefix=$2

	command -v micromamba >/dev/null || die "PostgreSQL $major comes from conda-forge: install micromamba"
	say "Installing PostgreSQL $major from conda-forge into $prefix"
	quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge \
		"postgresql=$major" || die "could not install PostgreSQL $major"
}

# select_cassert [valgrind]
#	Set PG_CONFIG to a build with assertions, and VALGRIND_SUPPRESSIONS to its
#	suppressions.  The source is the release tarball PG_TARBALL, by default the
#	one in Debian's latest point release.
#
#	Valgrind's annotations get a build of their own.  With them PostgreSQL
#	copies a list on every append, which a million notifications do not survive.
select_cassert() {
	local annotations=${1:+-DUSE_VALGRIND}

	cached "${1:-cassert}${PG_TARBALL:+-${PG_TARBALL##*/}}" build_with_assertions
	# shellcheck disable=SC2034
	VALGRIND_SUPPRESSIONS=${PG_CONFIG%/bin/*}/valgrind.supp
}

build_with_assertions() {
	local prefix=$1 source=$WORK/postgresql

	require_packages gcc:gcc make:make libc6-dev bison:bison flex:flex bzip2:bzip2 \
		zlib1g-dev libipc-run-perl valgrind:valgrind
	if [[ -z ${PG_TARBALL:-} ]]; then
		local PG_TARBALL
		PG_TARBALL=$(download_debian_tarball)
	fi
	say "Building ${PG_TARBALL##*/} with assertions into $prefix; this takes a few minutes"
	mkdir "$source"
	tar -xf "$PG_TARBALL" -C "$source" --strip-components=1 --no-same-owner
	(
		# PostgreSQL's makefiles must not take themselves for part of ours.
		unset MAKEFLAGS MAKELEVEL COPT PG_CONFIG
		cd "$source" &&
			quietly ./configure --prefix="$prefix" --enable-cassert --enable-debug --enable-tap-tests \
				--without-icu --without-readline CFLAGS=-Og CPPFLAGS="$annotations" &&
			quietly make -s -j"$(nproc)" world-bin &&
			quietly make -s install-world-bin
	) || die "could not build PostgreSQL"
	cp "$source/src/tools/valgrind.supp" "$prefix"
	rm -rf "$source"
}

# Print the path of the upstream tarball.  Debian's patches are left out: one
# of them makes "make install" write to /usr/lib/postgresql whatever the prefix.
# apt gets a state of its own, since the system's rarely lists source packages.
download_debian_tarball() {
	local state=$WORK/apt major options

	is_debian || die "set PG_TARBALL to a PostgreSQL source tarball"
	major=$(debian_major) || exit
	mkdir -p "$state/lists/partial" "$state/none"
	options=(-q -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
		-o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)")
	# shellcheck disable=SC2016
	apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
		'Component: main' | grep " $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) " |
		sort -u >"$state/sources.list"
	quietly apt-get "${options[@]}" update || die "could not fetch Debian's source lists; set PG_TARBALL"
	quietly env -C "$state" apt-get "${options[@]}" source --download-only "postgresql-$major" ||
		die "could not download the source of postgresql-$major; set PG_TARBALL"
	echo "$state"/postgresql-*.orig.tar.bz2
}
