# shellcheck shell=bash
#
# Throw-away servers.  Part of harness.sh; call install_private first.
#
# Server NAME keeps its data in $WORK/NAME and its log in $WORK/NAME.log.  It
# listens only on a socket in WORK, which no other user can enter, trusts every
# connection, and has the superuser "postgres".  For anything not covered here:
#
#	as_server_user pg_ctl -D "$WORK/NAME" ...

next_port=5432

# start_server NAME [SETTING...]
#	Create and start a server with the library preloaded and otherwise default
#	settings (so fsync is on), and point PGHOST, PGPORT, PGUSER and PGDATABASE
#	at it.  Each SETTING is a line for postgresql.conf.
start_server() {
	init_server "$@"
	resume_server "$1"
}

# init_server NAME [SETTING...]
#	Like start_server, but leave the server stopped.
init_server() {
	local name=$1

	shift
	forget_connection_settings
	quietly as_server_user initdb -D "$WORK/$name" --username=postgres --auth=trust \
		--encoding=UTF8 --locale=C --no-sync || die "initdb failed"
	printf '%s\n' \
		"listen_addresses = ''" \
		"unix_socket_directories = '$WORK'" \
		"port = $((next_port++))" \
		"shared_preload_libraries = 'streams'" \
		"$@" >>"$WORK/$name/postgresql.conf"
	use_server "$name"
}

# resume_server NAME [PG_CTL_OPTION...]
#	Start a server that exists.
resume_server() {
	local name=$1

	shift
	as_server_user pg_ctl start -D "$WORK/$name" -l "$WORK/$name.log" --silent "$@" && return
	tail -n 20 "$WORK/$name.log" >&2
	die "server \"$name\" did not start"
}

# stop_server NAME [fast|immediate]
stop_server() {
	as_server_user pg_ctl stop -D "$WORK/$1" -m "${2:-fast}" --silent
}

# use_server NAME
#	Point libpq's environment at a server.
use_server() {
	PGPORT=$(sed -n 's/^port *= *\([0-9]*\).*/\1/p' "$WORK/$1/postgresql.conf" | tail -1)
	export PGHOST=$WORK PGPORT PGUSER=postgres PGDATABASE=postgres
}

# Drop the variables that could lead a client to some other server.
forget_connection_settings() {
	unset PGHOST PGHOSTADDR PGPORT PGUSER PGDATABASE PGSERVICE PGDATA PGOPTIONS \
		PGSSLMODE PGREQUIREAUTH PGCHANNELBINDING PGGSSENCMODE PGTARGETSESSIONATTRS
	export PSQLRC=/dev/null
}

# Stop every server under WORK, including those that tests started.
stop_all_servers() {
	local pid_file pid

	while IFS= read -r pid_file; do
		pid=$(head -1 "$pid_file" 2>/dev/null) || continue
		# A crashed server leaves its file behind, and the PID may be reused.
		as_server_user test "/proc/$pid/cwd" -ef "${pid_file%/*}" || continue
		as_server_user pg_ctl stop -D "${pid_file%/*}" -m immediate --silent
	done < <(find "$WORK" -name postmaster.pid 2>/dev/null)
}
