# shellcheck shell=bash
#
# What test and lint here share with the demo and the benchmark.

# shellcheck source=examples/tools.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../examples/tools.sh"
NODE_CLIENT=$REPO/clients/node

# Install the package's locked tools, and compile it into dist.
build_node_client() {
	local lock

	mkdir -p "$REPO/build"
	exec {lock}>"$REPO/build/node-client.lock"
	flock "$lock"
	require_node 20 "$NODE_CLIENT"
	if [[ ! -e $NODE_CLIENT/dist/index.js || -n $(find "$NODE_CLIENT/src" -newer "$NODE_CLIENT/dist/index.js") ]]; then
		quietly "$NODE_CLIENT/node_modules/.bin/tsc" -p "$NODE_CLIENT" --noEmitOnError ||
			die "the Node package does not compile"
	fi
	exec {lock}>&-
}

# test_on_node CONCURRENCY FILE...
#	Run test files that use tests/support.mjs, and print the count of results.
test_on_node() {
	local status=0 passed failed

	build_node_client
	install_private

	# Each file runs copies of this server.
	init_server template "fsync = off" "streams.maintenance_interval = 100"
	resume_server template
	psql -qc 'CREATE EXTENSION streams'
	stop_server template
	forget_connection_settings
	export WORK AS_SERVER_USER="${UNPRIVILEGED[*]}"

	node --test --test-concurrency="$1" ${ONLY:+"--test-name-pattern=$ONLY"} \
		--test-reporter=spec --test-reporter-destination=stdout \
		--test-reporter=tap --test-reporter-destination="$WORK/output" "${@:2}" || status=$?
	# A file in which no test has run is reported as one that has passed.
	passed=$(grep '^ok ' "$WORK/output" | grep -Evc '# SKIP|\.test\.mjs$' || true)
	failed=$(grep -c '^not ok ' "$WORK/output" || true)
	echo "$passed passed, $((failed > 0 ? failed : status != 0)) failed"
	return "$status"
}
