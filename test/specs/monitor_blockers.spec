# stream_blockers lists the open transactions that hold readers back, each with
# its lowest seq.

setup		{ SELECT stream_append('s', 'first'), stream_create('t'); }
teardown	{ DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup				{ BEGIN; }
step batch1			{ SELECT stream_append_batch('s', ARRAY['a', 'b']); }
step nested1		{ SAVEPOINT p; SELECT stream_append('s', 'a'); }
step elsewhere1		{ SELECT stream_append('t', 'a'); }
step undo1			{ ROLLBACK TO p; }
step commit1		{ COMMIT; }
step rollback1		{ ROLLBACK; }

session s2
step open2			{ BEGIN; SELECT stream_append('s', 'c'); }
step commit2		{ COMMIT; }

session watcher
step append			{ SELECT stream_append('s', 'committed'); }
step blockers
{
	SELECT split_part(application_name, '/', 3) AS who, seq,
		xid = backend_xid AS xid_matches, b.xact_start = a.xact_start AS start_matches
	FROM stream_blockers('s') b LEFT JOIN pg_stat_activity a USING (pid) ORDER BY seq;
}

permutation batch1 open2 append blockers commit1 blockers commit2 blockers
permutation batch1 open2 batch1 append commit2 blockers rollback1 blockers

# An entry written under a savepoint is reported with its top transaction.
permutation nested1 append batch1 blockers undo1 blockers commit1

permutation elsewhere1 append blockers commit1
