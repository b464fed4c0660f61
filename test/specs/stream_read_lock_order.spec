# A read of several streams holds two tables at once.  It must not deadlock with
# a migration that locks them in the order that writers use.

setup { SELECT stream_append('a', 'x'), stream_append('b', 'y'); }
teardown { SELECT stream_delete('a'), stream_delete('b'); }

session migration
step lock_entries { BEGIN; LOCK stream_entries; }
step lock_catalog { LOCK stream_catalog; }
step commit { COMMIT; }

session reader
step read { SELECT stream, data FROM stream_read_many(ARRAY['a', 'b']); }

permutation lock_entries read lock_catalog commit
