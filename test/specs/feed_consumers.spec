# Two transactions at one feed consumer.

setup
{
	SELECT stream_create_feed('u/');
	SELECT stream_append_batch('u/a', ARRAY['one', 'two']);
	SELECT stream_seek_feed('c', 'u/', NULL);
}
teardown	{ SELECT stream_drop_feed(prefix) FROM stream_feeds; SELECT stream_delete(stream) FROM stream_list(); }

session first
setup			{ BEGIN; }
step claim		{ SELECT data FROM stream_claim_feed('c', 'u/', 1); }
step claim_new	{ SELECT data FROM stream_claim_feed('new', 'u/', 1); }
step seek		{ SELECT stream_seek_feed('c', 'u/', min(feed_seq)) FROM stream_read_feed('u/'); }
step seek_back	{ SELECT stream_seek_feed('c', 'u/', NULL); }
step commit		{ COMMIT; }
step rollback	{ ROLLBACK; }

session second
step snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM stream_feeds; }
step try		{ SELECT data FROM stream_claim_feed('c', 'u/'); }
step try_new	{ SELECT data FROM stream_claim_feed('new', 'u/'); }
step try_part	{ SELECT data FROM stream_claim_feed('c', 'u/a'); }
step ready		{ CALL stream_wait_feed(ARRAY['u/'], timeout => '0', consumer => 'c'); }
step finish		{ SELECT stream_seek_feed('c', 'u/', stream_feed_head('u/')); }
step finish_new	{ SELECT stream_seek_feed('new', 'u/', stream_feed_head('u/')); }
step drop		{ SELECT stream_drop_feed_consumer('c', 'u/'); }
step trim		{ SELECT stream_trim_finished('u/a'); }
step done		{ COMMIT; }

session left
step l_read		{ BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM stream_read_feed('u/x/'); }
step l_write	{ SELECT stream_append('u/y/a', 'l'); COMMIT; }

session right
step r_read		{ BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM stream_read_feed('u/y/'); }
step r_write	{ SELECT stream_append('u/x/a', 'r'); }
step r_end		{ ROLLBACK; }

# A claim gives no rows while another transaction has the checkpoint.
permutation claim try ready try_part seek commit ready try
permutation claim seek rollback try
permutation claim_new try_new rollback try_new

# A seek and a drop wait.
permutation claim seek finish commit try
permutation claim_new finish_new commit try_new
permutation claim drop commit
permutation snapshot claim seek commit try done

# A checkpoint counts for a trim at the lower of its two places.
permutation seek trim commit trim
permutation finish seek_back trim rollback trim

# A read of a feed takes part in serializable conflicts.
permutation l_read r_read l_write r_write r_end commit
