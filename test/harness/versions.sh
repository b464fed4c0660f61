# shellcheck shell=bash
#
# Other builds of PostgreSQL to test against.  Source it after harness.sh.
# They are kept in CACHE, which is safe to delete.

CACHE=${STREAMS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/streams}
NEWEST_ON_CONDA_FORGE=18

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
#	the one Debian ships, and otherwise to conda-forge's.  A version that is too
#	new for conda-forge is unpacked from Debian's experimental or unstable suite.
select_version() {
	[[ $1 =~ ^[0-9]+$ ]] || die "\"$1\" is not a major version"
	if is_debian && [[ -x /usr/lib/postgresql/$1/bin/postgres || $(debian_major) == "$1" ]]; then
		PG_CONFIG=/usr/lib/postgresql/$1/bin/pg_config
	elif (($1 > NEWEST_ON_CONDA_FORGE)); then
		cached "debian-$1" unpack_from_debian "$1"
		PG_CONFIG=$CACHE/debian-$1/usr/lib/postgresql/$1/bin/pg_config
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

# unpack_from_debian MAJOR PREFIX
#	Unpack the packages of a Debian newer than this system, and install nothing.
#	They need that Debian's C library, so it goes with their other libraries into
#	lib/runtime, and the programs are changed to load from there.
unpack_from_debian() {
	local major=$1 prefix=$2 home=$2/usr/lib/postgresql/$1 files=$WORK/unpacked libraries package program

	is_debian || die "install PostgreSQL $major, and run \"make test\" with its PG_CONFIG"
	require_packages patchelf:patchelf
	say "Unpacking PostgreSQL $major from Debian's newest packages into $prefix"
	use_private_apt deb sid experimental || die "could not fetch Debian's package lists"
	mapfile -t libraries < <(apt-cache "${APT_OPTIONS[@]}" depends "postgresql-$major" "postgresql-client-$major" |
		sed -nE 's/^ *Depends: (lib.*|zlib.*)/\1/p' | grep -v libpq)
	if ! quietly apt-get "${APT_OPTIONS[@]}" install --yes --download-only --no-install-recommends "${libraries[@]}" ||
		! quietly env -C "$WORK/apt/archives" apt-get "${APT_OPTIONS[@]}" --target-release experimental download \
			postgresql-{,client-,server-dev-}"$major" libpq5 libpq-dev; then
		die "could not download PostgreSQL $major"
	fi

	for package in "$WORK"/apt/archives/*.deb; do
		case ${package##*/} in
		postgresql-* | libpq-dev_*) mkdir -p "$prefix" && dpkg-deb --extract "$package" "$prefix" ;;
		*) dpkg-deb --extract "$package" "$files" ;;
		esac
	done
	mkdir "$home/lib/runtime"
	cp -P "$files"/usr/lib/*-linux-*/*.so.* "$home/lib/runtime"
	rm -rf "$files" "$home/lib/bitcode" "$WORK/apt"

	# The system's C headers may lack these two, so PostgreSQL's must declare them.
	sed -i -E 's/^(#define HAVE_DECL_STRLC(PY|AT)) 1/\1 0/' "$prefix/usr/include/postgresql/$major/server/pg_config.h"

	# Unlike a RUNPATH, an RPATH also applies to what the libraries load in turn.
	while read -r program; do
		patchelf --force-rpath --set-rpath \
			"\$ORIGIN/$(realpath --relative-to="${program%/*}" "$home/lib/runtime")" "$program"
	done < <(unpacked_programs "$home")
	use_own_loader "$home"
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
download_debian_tarball() {
	local major

	is_debian || die "set PG_TARBALL to a PostgreSQL source tarball"
	major=$(debian_major) || exit
	use_private_apt deb-src "$(debian_codename)" || die "could not fetch Debian's source lists; set PG_TARBALL"
	quietly env -C "$WORK/apt" apt-get "${APT_OPTIONS[@]}" source --download-only "postgresql-$major" ||
		die "could not download the source of postgresql-$major; set PG_TARBALL"
	echo "$WORK"/apt/postgresql-*.orig.tar.bz2
}

debian_codename() {
	sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# use_private_apt deb|deb-src SUITE...
#	Set APT_OPTIONS to give apt a state of its own, in which nothing is installed
#	and the given suites of the system's mirror are the only sources.
use_private_apt() {
	local state=$WORK/apt type=$1 mirror suite

	shift
	mkdir -p "$state"/{lists/partial,archives/partial,none}
	touch "$state/status"
	APT_OPTIONS=(-q -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
		-o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status" -o "Dir::Cache=$state"
		-o "APT::Sandbox::User=$(id -un)")
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Component: main' |
		sed -n "s/ $(debian_codename)\$//p" | sed -n 1p)
	for suite in "$@"; do
		echo "$type $mirror $suite main"
	done >"$state/sources.list"
	quietly apt-get "${APT_OPTIONS[@]}" update
}
