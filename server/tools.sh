# shellcheck shell=bash
#
# Building pg_streams, for its tests, its demo, its package and the benchmark.

# shellcheck source=clients/node/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../clients/node/tools.sh"
SERVER=$REPO/server

SANITIZERS='-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all'

require_server_libraries() {
	require_packages gcc:gcc make:make libc6-dev pkgconf:pkg-config libpq-dev libevent-dev libjansson-dev \
		libyajl-dev libcjose-dev libunistring-dev
	if pkg-config --exists libllhttp || [[ -e /usr/share/llhttp/llhttp.c ]]; then
		return
	elif is_debian && [[ $(apt-cache policy libllhttp-dev) != *'Candidate: '[0-9]* ]]; then
		require_packages node-llhttp
	else
		require_packages libllhttp-dev
	fi
}

# make_server KIND MAKE_ARGUMENT...
#	Run the server's Makefile in a build folder of that kind, and set
#	SERVER_BUILD to the folder.  COPT has extra compiler flags.
make_server() {
	local lock

	require_server_libraries
	SERVER_BUILD=$REPO/build/server/$1-$(sha256sum <<<"$* ${COPT:-}" | cut -c1-8)
	mkdir -p "$SERVER_BUILD"
	exec {lock}>"$SERVER_BUILD/lock"
	flock "$lock"
	MAKEFLAGS='' make -s -C "$SERVER" -j"$(nproc)" BUILD="$SERVER_BUILD" PROGRAM="$SERVER_BUILD/pg_streams" \
		COPT="${COPT:-}" "${@:2}" >&2 || die "the build of pg_streams failed"
	exec {lock}>&-
}

# Build test/fuzz.c, and set PG_STREAMS_FUZZER to the program.
build_fuzzer() {
	require_packages clang-14:clang-14 libclang-rt-14-dev
	make_server fuzzer CC=clang-14 CFLAGS="$SANITIZERS -fsanitize=fuzzer-no-link" fuzzer
	export PG_STREAMS_FUZZER=$SERVER_BUILD/fuzzer
}

# build_server [plain|sanitized]
#	Build the program, and set PG_STREAMS to a copy of it in WORK.
build_server() {
	if [[ ${1:-} == sanitized ]]; then
		make_server sanitized CFLAGS="$SANITIZERS"
	else
		make_server plain
	fi
	PG_STREAMS=$WORK/${1:-plain}/pg_streams
	install -D "$SERVER_BUILD/pg_streams" "$PG_STREAMS"
}
