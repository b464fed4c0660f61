# shellcheck shell=bash
#
# The files of the earlier releases, for the tests of updates.  Source it after
# harness.sh.

declare -A RELEASED_COMMITS=([0.1.0]=c81d7ea [0.2.0]=486f450)

# install_releases
#	After install_private: make one more private installation, in which the
#	tests may replace the extension's files (StreamsTest::Releases), and export
#
#	STREAMS_RELEASES		a folder with "server", that installation, and the
#							files to put there: "current", and each release
#							under its version
#	STREAMS_RELEASES_BINDIR	its programs
#
#	Without the releases' commits, as in an archive, it exports nothing.
#	Nor does it on PostgreSQL 19, for which no earlier release compiles.
install_releases() {
	local folder=$WORK/releases version commit sources lock PG_BINDIR

	((PG_MAJOR < 19)) || return 0
	for version in "${!RELEASED_COMMITS[@]}"; do
		commit=${RELEASED_COMMITS[$version]} sources=$BUILD/released-$version
		git -C "$REPO" cat-file -e "$commit^{commit}" 2>/dev/null || return 0

		exec {lock}>"$sources.lock"
		flock "$lock"
		if [[ ! -f $sources/streams.so ]]; then
			say "Building version $version"
			mkdir -p "$sources"
			git -C "$REPO" archive "$commit" Makefile streams.control src sql | tar -xm -C "$sources"
		fi
		COPT=-O0 make_install "$sources" "$folder/$version"
		exec {lock}>&-
	done

	build_into "$folder/current"
	build_into "$folder/server"
	PG_BINDIR=$folder/server$("$PG_CONFIG" --bindir)
	mirror_installation "$folder/server"
	chown -Rh --reference="$WORK" "$folder"
	export STREAMS_RELEASES=$folder STREAMS_RELEASES_BINDIR=$PG_BINDIR
}
