# shellcheck shell=bash
#
# Installing what is missing.  Part of harness.sh.

is_debian() {
	command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo "$@"
	fi
}

# require_packages PACKAGE[:PROBE]...
#	Install the Debian packages that are missing, as root or through sudo, or
#	else name them and exit.  PROBE is a command or an absolute path whose
#	presence makes the package unnecessary.  Without one dpkg is asked, and on
#	other systems the package is taken to be there.
require_packages() {
	local wanted missing=()

	for wanted in "$@"; do
		have_package "$wanted" || missing+=("${wanted%%:*}")
	done
	((${#missing[@]} > 0)) || return 0

	is_debian || die "install your system's equivalent of these Debian packages: ${missing[*]}"
	if ((EUID != 0)) && ! command -v sudo >/dev/null; then
		die "packages are missing; as root, run: apt-get install ${missing[*]}"
	fi
	say "Installing Debian packages: ${missing[*]}"
	quietly as_root "$REPO/test/harness/apt-install" "${missing[@]}" ||
		die "could not install ${missing[*]}"
	hash -r
}

have_package() {
	local package=${1%%:*} probe=${1#*:}

	if [[ $1 == *:* ]]; then
		[[ $probe == /* && -e $probe ]] || command -v "$probe" >/dev/null
	elif is_debian; then
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]]
	fi
}

# Print the newest PostgreSQL major version installed from Debian packages, or
# else the one that this Debian release ships.
debian_major() {
	local major

	major=$(printf '%s\n' /usr/lib/postgresql/*/bin/postgres | cut -d/ -f5 | sort -n | tail -1)
	if [[ $major == '*' ]] || ((${major%.*} < 15)); then
		apt-cache show postgresql >/dev/null 2>&1 || quietly as_root apt-get update
		major=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
	fi
	[[ -n $major ]] || die "apt offers no PostgreSQL; set PG_CONFIG"
	echo "$major"
}

# require_postgres
#	Set PG_CONFIG to the absolute path of a pg_config that has a server and
#	PGXS: the one given, the one on PATH, or Debian's, installed if need be.
require_postgres() {
	local bindir major

	require_packages gcc:gcc make:make libc6-dev perl:prove
	if [[ ${PG_CONFIG:-pg_config} == pg_config ]] && ! has_server pg_config; then
		is_debian || die "install the PostgreSQL server (15 or later) and its development files, or set PG_CONFIG"
		major=$(debian_major)
		PG_CONFIG=/usr/lib/postgresql/$major/bin/pg_config
	fi
	PG_CONFIG=${PG_CONFIG:-pg_config}

	bindir=$("$PG_CONFIG" --bindir 2>/dev/null) || bindir=${PG_CONFIG%/*}
	if [[ $bindir =~ ^/usr/lib/postgresql/([0-9]+)/bin$ ]]; then
		major=${BASH_REMATCH[1]}
		require_packages "postgresql-$major" "postgresql-server-dev-$major"
	fi
	has_server "$PG_CONFIG" || die "$PG_CONFIG does not lead to a PostgreSQL server with PGXS"
	PG_CONFIG=$(realpath -s "$(command -v "$PG_CONFIG")")
}

has_server() {
	command -v "$1" >/dev/null &&
		[[ -x $("$1" --bindir 2>/dev/null)/postgres && -f $("$1" --pgxs 2>/dev/null) ]]
}
