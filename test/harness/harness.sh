# shellcheck shell=bash
#
# A private PostgreSQL installation and throw-away servers, for the tests, the
# benchmark and the examples.  Source this file from a bash script:
#
#	set -euo pipefail
#	source "$(dirname "$0")/../test/harness/harness.sh"
#
#	require_packages redis-server:redis-server	# packages.sh
#	install_private								# install.sh
#	start_server main "max_connections = 200"	# server.sh
#	psql -c 'CREATE EXTENSION streams'
#
# Sourcing it sets
#
#	REPO	the root of the checkout
#	WORK	a scratch folder that the servers' user can reach
#
# and takes over the EXIT, INT, TERM and HUP traps: use at_exit instead.  On
# any exit the script's background jobs and every server with its data under
# WORK are stopped, and WORK is removed.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

say() {
	printf '%s\n' "$*" >&2
}

die() {
	say "error: $*"
	exit 1
}

# quietly COMMAND...
#	Show the command's output only if it fails.
quietly() {
	local output status=0

	output=$("$@" 2>&1) || status=$?
	((status == 0)) || say "$output"
	return "$status"
}

# PostgreSQL refuses to run as root.  Root's servers run as "nobody", which
# unlike "postgres" has no access to the machine's real clusters.
UNPRIVILEGED=()
if ((EUID == 0)); then
	UNPRIVILEGED=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

# as_server_user COMMAND...
#	Run a program as the servers' user, in WORK.  It may be unable to read the
#	checkout: copy what it needs into WORK.  To get a program's own PID in $!,
#	start it as "${UNPRIVILEGED[@]}" PROGRAM &.
as_server_user() {
	(cd "$WORK" && HOME=$WORK TMPDIR=$WORK exec "${UNPRIVILEGED[@]}" "$@")
}

# give_to_server_user PATH...
give_to_server_user() {
	((EUID != 0)) || chown -R "nobody:$(id -g nobody)" "$@"
}

# at_exit COMMAND
#	Evaluate COMMAND on exit, while the servers still run; last added, first run.
at_exit() {
	exit_commands=("$1" "${exit_commands[@]}")
}

clean_up() {
	local status=$? command job

	trap '' INT TERM HUP PIPE
	set +e
	for command in "${exit_commands[@]}"; do
		eval "$command"
	done
	for job in $(jobs -p); do
		kill "$job" 2>/dev/null
	done
	stop_all_servers
	rm -rf "$WORK"
	exit "$status"
}

make_work_folder() {
	local parent=${TMPDIR:-/tmp}

	# The path of a Unix socket is limited to about 100 bytes.
	if ((${#parent} > 40)) || ! "${UNPRIVILEGED[@]}" test -x "$parent"; then
		parent=/tmp
	fi
	WORK=$(mktemp -d "$parent/streams.XXXXXX")
	give_to_server_user "$WORK"
}

# shellcheck source=test/harness/packages.sh
source "$REPO/test/harness/packages.sh"
# shellcheck source=test/harness/install.sh
source "$REPO/test/harness/install.sh"
# shellcheck source=test/harness/server.sh
source "$REPO/test/harness/server.sh"

umask 022
exit_commands=()
make_work_folder
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
