/*
 * listened_channels.c
 *	  Which channels a session may be listening on.
 *
 * Every listener reads through every notification, whatever its channel, and most
 * streams' own channels have no listener.  Leaving those out is worth a tenth of
 * the entries that reach the readers of 1,000 streams.
 *
 * Postgres does not tell who listens where, so we note each LISTEN command, in a
 * counting filter that errs only towards sending.  A channel is noted before its
 * LISTEN commits, and stays so until the session ends.
 */
#include "postgres.h"

#include "port/atomics.h"
#include "storage/ipc.h"

#include "base/common.h"
#include "base/names.h"
#include "notify/listened_channels.h"

/* With 1,000 channels noted, 3% of the others are taken for noted too. */
#define NUM_BUCKETS 32768

/* For each bucket, how many sessions have run LISTEN on one of its channels. */
static pg_atomic_uint32 *sessions = NULL;

/* A bit for each bucket in which this session is counted. */
static uint8 counted[NUM_BUCKETS / BITS_PER_BYTE];

Size
listened_channels_shmem_size(void)
{
	return NUM_BUCKETS * sizeof(pg_atomic_uint32);
}

void
listened_channels_shmem_attach(void *area, bool initialize)
{
	sessions = area;
	for (int i = 0; initialize && i < NUM_BUCKETS; i++)
		pg_atomic_init_u32(&sessions[i], 0);
}

static int
bucket_of(const char *channel)
{
	return (int) ((hash_name(channel) + MyDatabaseId) % NUM_BUCKETS);
}

static bool
is_counted(int bucket)
{
	return (counted[bucket / BITS_PER_BYTE] >> (bucket % BITS_PER_BYTE)) & 1;
}

static void
forget_session(int code, Datum arg)
{
	for (int bucket = 0; bucket < NUM_BUCKETS; bucket++)
		if (is_counted(bucket))
			(void) pg_atomic_fetch_sub_u32(&sessions[bucket], 1);
}

static void
note_listen(const char *channel)
{
	static bool will_forget = false;
	int bucket = bucket_of(channel);

	if (!will_forget)
		on_shmem_exit(forget_session, (Datum) 0);
	will_forget = true;

	if (is_counted(bucket))
		return;
	counted[bucket / BITS_PER_BYTE] |= 1 << (bucket % BITS_PER_BYTE);
	(void) pg_atomic_fetch_add_u32(&sessions[bucket], 1);
}

void
listened_channels_utility(Node *command, UtilityCall *call)
{
	if (IsA(command, ListenStmt))
		note_listen(castNode(ListenStmt, command)->conditionname);
	utility_continue(call);
}

/*
 * Returns false only if no session of this database listened on the channel when
 * the notifier took its batch.  The queue's lock is the memory barrier.
 */
bool
listened_channels_may_have(const char *channel)
{
	return pg_atomic_read_u32(&sessions[bucket_of(channel)]) > 0;
}
