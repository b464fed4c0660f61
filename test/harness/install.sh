# shellcheck shell=bash
#
# Building the extension, and a private installation to run it in.  Part of
# harness.sh.
#
# PostgreSQL finds its libraries and extensions relative to its executable.  So
# a tree under WORK with copies of a few programs, the extension, and links to
# everything else is a complete installation, and the original is only read.

# install_private
#	Build for PG_CONFIG (see require_postgres), with COPT as extra compiler
#	flags, and install privately.  Puts the programs first on PATH and sets
#
#	PG_MAJOR	the major version
#	PG_BINDIR	the private folder of programs
#	PG_SHAREDIR	the private share folder
#	BUILD		the build folder, under build/ in the checkout
#
#	It can be called again with another PG_CONFIG.
install_private() {
	local root

	require_postgres
	PG_MAJOR=$("$PG_CONFIG" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
	((PG_MAJOR >= 15)) || die "streams needs PostgreSQL 15 or later, and $PG_CONFIG is for $PG_MAJOR"

	BUILD=$REPO/build/pg$PG_MAJOR-$({ "$PG_CONFIG" && echo "${COPT:-}"; } | sha256sum | cut -c1-8)
	root=$(mktemp -d "$WORK/pg$PG_MAJOR.XXX")
	chmod 755 "$root"
	PG_BINDIR=$root$("$PG_CONFIG" --bindir)
	# shellcheck disable=SC2034
	PG_SHAREDIR=$root$("$PG_CONFIG" --sharedir)

	build_into "$root"
	mirror_installation "$root"
	PATH=$PG_BINDIR:$PATH
}

is_conda() {
	[[ -d $("$PG_CONFIG" --bindir)/../conda-meta ]]
}

# Whether this is a build that brings its own C library; see unpack_from_debian.
is_unpacked() {
	[[ -d $("$PG_CONFIG" --pkglibdir)/runtime ]]
}

# unpacked_programs HOME
#	List the compiled programs of such a build, given the folder that holds its bin/.
unpacked_programs() {
	find "$1/bin" "$1/lib/pgxs/src/test" -type f -executable ! -exec grep -qI . {} \; -print
}

# use_own_loader HOME
#	Have those programs started by their C library's loader, whose path must be
#	absolute.
use_own_loader() {
	unpacked_programs "$1" | xargs -d '\n' -n 1 patchelf --set-interpreter "$1"/lib/runtime/ld-linux*
}

build_into() {
	local root=$1 lock

	mkdir -p "$BUILD"
	exec {lock}>"$BUILD/lock"
	flock "$lock"
	[[ -f $BUILD/streams.so ]] || say "Building for $("$PG_CONFIG" --version)"
	copy_sources
	make_install "$BUILD" "$root"
	exec {lock}>&-
}

# make_install SOURCES ROOT
make_install() {
	local sources=$1 root=$2 arguments=("PG_CONFIG=$PG_CONFIG" "COPT=${COPT:-}" with_llvm=no)

	if is_conda; then
		# conda-forge records its own compiler, which is rarely installed, with
		# flags and a header that the system's may not have.
		mkdir -p "$sources/include"
		echo '#include <locale.h>' >"$sources/include/xlocale.h"
		arguments+=(CC=gcc PG_CPPFLAGS=-Iinclude
			"CFLAGS=$("$PG_CONFIG" --cflags | sed 's/-Wmissing-variable-declarations//') -g -MMD -MP ${COPT:-}")
	elif is_unpacked; then
		# Its flags are those of a newer compiler than the system's.
		arguments+=("CFLAGS=$("$PG_CONFIG" --cflags | sed 's/-Wmissing-variable-declarations//') -MMD -MP ${COPT:-}")
	fi
	MAKEFLAGS='' make -s -C "$sources" -j"$(nproc)" "${arguments[@]}" DESTDIR="$root" install >&2 ||
		die "the build failed"
}

# Bring BUILD up to date, touching only the files that changed.  A VPATH build
# would pick up the objects of a plain "make" in the checkout.
copy_sources() {
	local file

	for file in "$BUILD"/{src/{,*/}*.[ch],sql/*.sql}; do
		[[ ! -e $file || -e $REPO/${file#"$BUILD"/} ]] || rm -f "$file" "$BUILD/streams.so"
	done
	for file in "$REPO"/{Makefile,streams.control,src/{,*/}*.[ch],sql/*.sql}; do
		[[ ! -e $file ]] || install -CD -m 644 "$file" "$BUILD/${file#"$REPO"/}"
	done
}

mirror_installation() {
	local root=$1 bindir program folder borrow=(ln -s)

	bindir=$("$PG_CONFIG" --bindir)
	mkdir -p "$PG_BINDIR"
	# These look for the server or its files beside their own real path.
	for program in postgres initdb pg_ctl pg_config pg_rewind pg_upgrade; do
		[[ -e $bindir/$program ]] || continue
		install -m 755 "$bindir/$program" "$PG_BINDIR"
		if is_conda; then
			move_conda_prefix "$PG_BINDIR/$program" "${bindir%/bin}" "$root"
		fi
	done

	# Links are of no use if the servers' user cannot follow them.
	if is_unpacked; then
		borrow=(cp -R)
	elif ! as_server_user test -x "$bindir/postgres"; then
		borrow=(cp -R)
		# Unlike conda's programs, a source build's find libpq by an absolute path.
		is_conda || export LD_LIBRARY_PATH=$root${bindir%/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
	fi
	for folder in "$bindir" "$("$PG_CONFIG" --pkglibdir)" "$("$PG_CONFIG" --sharedir)" "${bindir%/*}/lib"; do
		[[ ! -d $folder ]] || fill_folder "$folder" "$root$folder" "${borrow[@]}"
	done
	! is_unpacked || use_own_loader "${PG_BINDIR%/bin}"
	chmod -R a+rX "$root"
}

# fill_folder FROM TO COMMAND...
#	Link or copy into TO whatever it lacks of FROM, except another installed
#	version of this extension.
fill_folder() {
	local from=$1 to=$2 entry lacking=()

	shift 2
	mkdir -p "$to"
	for entry in "$from"/*; do
		if [[ ! -e $entry || ${entry##*/} == streams--* || -L $to/${entry##*/} ]]; then
			continue
		elif [[ -d $to/${entry##*/} ]]; then
			fill_folder "$entry" "$to/${entry##*/}" "$@"
		elif [[ ! -e $to/${entry##*/} ]]; then
			lacking+=("$entry")
		fi
	done
	((${#lacking[@]} == 0)) || "$@" "${lacking[@]}" "$to"
}

# move_conda_prefix PROGRAM PREFIX ROOT
#	conda installs a program by writing the prefix into its strings and padding
#	them with zero bytes, after which PostgreSQL's relative lookup no longer
#	works.  Write ROOT in front of the prefix, using up some of that padding.
move_conda_prefix() {
	PREFIX=$2 ROOT=$3 perl -0777 -pi -e '
		my $growth = length $ENV{ROOT};
		s{(?<=\0)(\Q$ENV{PREFIX}\E/[^\0]*\0)\0{$growth}}{$ENV{ROOT}$1}g' "$1"
}
