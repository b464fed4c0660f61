# A grant or revoke reaches open connections, and open transactions, when it
# commits and not before.

setup
{
	CREATE ROLE regress_client;
	CREATE ROLE regress_writers;
	SELECT stream_create('s'), stream_grant('regress_writers', 'append');
}
teardown	{ DROP ROLE regress_client, regress_writers; DROP EXTENSION streams; CREATE EXTENSION streams; }

session admin
step begin			{ BEGIN; }
step grant			{ SELECT stream_grant('regress_client', 'append', 's'); }
step revoke			{ SELECT stream_revoke('regress_client', 'append', 's'); }
step join			{ GRANT regress_writers TO regress_client; }
step leave			{ REVOKE regress_writers FROM regress_client; }
step commit			{ COMMIT; }
step rollback		{ ROLLBACK; }

session second_admin
step grant_too		{ SELECT stream_grant('regress_client', 'append', 's'); }

session client
setup				{ SET ROLE regress_client; }
step snapshot		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM stream_list(); }
step append			{ SELECT stream_append('s', 'x'); }
step finish			{ COMMIT; }
teardown			{ RESET ROLE; }

permutation append begin grant append commit append
permutation begin grant append rollback append
permutation grant append begin revoke append commit append
permutation grant append begin revoke rollback append
permutation append join append leave append

# The snapshot does not matter.
permutation snapshot grant append revoke append finish

# The same grant from two transactions is one grant.
permutation begin grant grant_too commit append revoke append
permutation begin grant grant_too rollback append
