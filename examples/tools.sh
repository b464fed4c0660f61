# shellcheck shell=bash
#
# What test, lint and web/run share: the test harness, Python and Node.

# shellcheck source=test/harness/harness.sh
source "$(dirname "${BASH_SOURCE[0]}")/../test/harness/harness.sh"
EXAMPLES=$REPO/examples

# Debian's Python packages are installed for Debian's interpreter only.
if is_debian; then
	PYTHON=${PYTHON:-/usr/bin/python3}
else
	PYTHON=${PYTHON:-python3}
fi
export PYTHONDONTWRITEBYTECODE=1

# require_node MAJOR [FOLDER]
#	Make sure of Node in at least this version, and of the packages locked in
#	FOLDER, by default the examples'.
require_node() {
	local folder=${2:-$EXAMPLES}

	require_packages nodejs:node npm:npm
	(($(node -p 'parseInt(process.versions.node)') >= $1)) ||
		die "this needs Node $1 or later, and found $(node --version)"
	if [[ $folder/package-lock.json -nt $folder/node_modules/.package-lock.json ]]; then
		say "Installing npm packages into ${folder#"$REPO"/}/node_modules"
		quietly npm ci --prefix "$folder" --include=dev --ignore-scripts --no-audit --no-fund ||
			die "npm ci failed"
	fi
}

# run_counted PASS_PATTERN FAIL_PATTERN COMMAND...
#	Add the command's results to the caller's "passed" and "failed".  Failing
#	without a report counts too.
run_counted() {
	local pass=$1 fail=$2 status=0 failures

	shift 2
	"$@" | tee "$WORK/output" || status=$?
	passed=$((passed + $(grep -cE "$pass" "$WORK/output" || true)))
	failures=$(grep -cE "$fail" "$WORK/output" || true)
	failed=$((failed + (failures > 0 ? failures : status != 0)))
}
