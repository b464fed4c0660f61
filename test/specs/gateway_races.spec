# Where a gateway's answer depends on an open transaction, it is 55P03, and nothing waits.

setup
{
	SELECT count(*) FROM stream_write(ARRAY['s', 'other'], ARRAY['zero']::bytea[], ARRAY[1, 0], as_text => ARRAY[true, true], content_types => ARRAY['a/b', 'a/b'],
		ttls => ARRAY[interval '1 hour', NULL], producers => ARRAY['p', NULL], epochs => ARRAY[0, NULL], producer_seqs => ARRAY[0, NULL], order_keys => ARRAY['a', NULL]::bytea[]);
	CREATE FUNCTION produce(who text, n bigint) RETURNS text BEGIN ATOMIC
		SELECT concat_ws(' ', error, seq, CASE WHEN repeated THEN 'again' END)
		FROM stream_write(ARRAY['s'], ARRAY[who::bytea], producers => ARRAY[who], epochs => ARRAY[0], producer_seqs => ARRAY[n]);
	END;
}
teardown	{ DROP FUNCTION produce; DROP EXTENSION streams; CREATE EXTENSION streams; }

session s1
setup			{ BEGIN; }
step next1		{ SELECT produce('p', 1); }
step first1		{ SELECT produce('q', 0); }
step key1		{ SELECT error FROM stream_write(ARRAY['s'], ARRAY['x']::bytea[], order_keys => ARRAY['b']::bytea[]); }
step create1	{ SELECT stream_create('new'); }
step close1		{ SELECT stream_close('s'); }
step delete1	{ SELECT stream_delete('s'); }
step renew1		{ SELECT error FROM stream_renew(ARRAY['s']); }
step commit		{ COMMIT; }
step rollback	{ ROLLBACK; }

session s2
step snapshot2	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT head FROM stream_describe(ARRAY['s']); }
step next2		{ SELECT produce('p', 1); }
step first2		{ SELECT produce('q', 0); }
step key2		{ SELECT error FROM stream_write(ARRAY['s'], ARRAY['x']::bytea[], order_keys => ARRAY['b']::bytea[]); }
step create2	{ SELECT error FROM stream_write(ARRAY['new', 'other'], ARRAY['x', 'x']::bytea[], content_types => ARRAY['a/b', NULL]); }
step append2	{ SELECT error FROM stream_write(ARRAY['s', 'other'], ARRAY['x', 'x']::bytea[]); }
step delete2	{ SELECT error FROM stream_delete_many(ARRAY['s']); }
step renew2		{ SELECT error FROM stream_renew(ARRAY['s']); }
step commit2	{ COMMIT; }

permutation next1 next2 first2 commit next2
permutation next1 next2 rollback next2
permutation first1 first2 commit first2
permutation first1 first2 rollback first2
permutation key1 key2 append2 commit key2
permutation create1 create2 commit create2
permutation close1 append2 commit append2
permutation delete1 append2 delete2 rollback append2 delete2
permutation renew1 renew2 commit
permutation snapshot2 next1 commit next2 commit2
