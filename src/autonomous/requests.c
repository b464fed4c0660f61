/*
 * requests.c
 *	  Autonomous appends on their way to a database's writer, and its answers.
 *
 * A backend has at most one request at a time, so each has one slot:
 *
 *		FREE --caller--> QUEUED --writer--> TAKEN --writer--> ANSWERED
 *
 * The caller can make its slot FREE from any state without waiting, because the
 * writer works on a copy.  The README argues why no answer can then reach a
 * later request in the same slot.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "autonomous/requests.h"
#include "shmem/databases.h"

/*
 * Writing a payload above this size takes about as long as a commit.  Such
 * large requests get batches of their own, which take turns with those of small
 * ones.
 */
#define MAX_SMALL_PAYLOAD (64 * 1024)

/*
 * A small request may have to wait for this much to be written, or for a single
 * payload that is larger.  It is enough to share a WAL flush well.
 */
#define MAX_LARGE_BATCH_BYTES (4 * 1024 * 1024)

typedef enum RequestState
{
	SLOT_FREE,
	SLOT_QUEUED, /* and linked into its DatabaseSlot's queue */
	SLOT_TAKEN,
	SLOT_ANSWERED
} RequestState;

/*
 * The caller owns "contents" while the slot is FREE or ANSWERED, and goes from
 * ANSWERED to FREE without a lock.  Every other write needs the registry lock
 * in exclusive mode.  The volatile fields may be read without it.
 */
typedef struct RequestSlot
{
	volatile RequestState state;
	volatile Oid taken_in; /* the writer's database while TAKEN, else InvalidOid */
	volatile int writer;   /* while TAKEN: the writer's proc number */
	int relay_to[2];	   /* while ANSWERED: callers to wake, or NO_INDEX */
	union
	{
		AutonomousRequest request;
		AutonomousAnswer answer;
	} contents;
} RequestSlot;

/* Both are indexed by proc number.  The registry lock covers the queues' links. */
static RequestSlot *slots = NULL;
static int *links = NULL;

static bool am_writer = false;

Size
requests_shmem_size(void)
{
	return mul_size(MaxBackends, sizeof(RequestSlot) + sizeof(int));
}

void
requests_shmem_attach(void *area, bool initialize)
{
	slots = area;
	links = (int *) (slots + MaxBackends);
}

/* Copy a request without the unused part of its payload, which is most of it. */
static void
copy_request(AutonomousRequest *to, const AutonomousRequest *from)
{
	Size payload = from->segment == DSM_HANDLE_INVALID ? from->payload_size : 0;

	memcpy(to, from, offsetof(AutonomousRequest, payload) + payload);
}

/* Copy an answer, with its large error field only if that is in use. */
static void
copy_answer(AutonomousAnswer *to, const AutonomousAnswer *from)
{
	memcpy(to, from, from->kind == ANSWER_FAILED ? sizeof(AutonomousAnswer) : offsetof(AutonomousAnswer, error));
}

/* The barrier pairs with those of the functions that read "state" unlocked. */
static void
set_state(RequestSlot *slot, RequestState state)
{
	AssertRegistryExclusive();
	slot->taken_in = state == SLOT_TAKEN ? MyDatabaseId : InvalidOid;
	pg_write_barrier();
	slot->state = state;
}

/* This is safe in a signal handler. */
void
requests_wake_caller(int caller)
{
	SetLatch(&GetPGProcByNumber(caller)->procLatch);
}

/* Wake the callers that the writer has left for this slot's caller to wake. */
static void
relay(const RequestSlot *slot)
{
	for (Size i = 0; i < lengthof(slot->relay_to); i++)
		if (slot->relay_to[i] != NO_INDEX)
			requests_wake_caller(slot->relay_to[i]);
}

/*
 * Queue a request, and wake the writer or have one started.  The caller must
 * then collect the answer or withdraw the request, also on error and at exit.
 */
void
requests_submit(const AutonomousRequest *request)
{
	DatabaseSlot *database = databases_my_slot();
	int me = compat_proc_number();
	Chain mine = {.first = me, .last = me, .length = 1};
	Latch *latch;

	Assert(me < MaxBackends && slots[me].state == SLOT_FREE);
	copy_request(&slots[me].contents.request, request);

	registry_lock(LW_EXCLUSIVE);
	set_state(&slots[me], SLOT_QUEUED);
	if (database->requests.length == 0)
		database->requests_since = GetCurrentTimestamp();
	chain_move(&database->requests, &mine, links);
	latch = registry_rouse(&database->workers[WORKER_WRITER]);
	registry_unlock();

	if (latch != NULL)
		SetLatch(latch);
}

/*
 * Fetch our answer and free the slot, or return false if there is no answer
 * yet.
 *
 * Our latch is set when there is one, but perhaps by another caller, whose
 * process can be stopped.  So do not sleep for long between calls.
 */
bool
requests_collect(AutonomousAnswer *answer)
{
	RequestSlot *slot = &slots[compat_proc_number()];

	if (slot->state != SLOT_ANSWERED)
		return false;
	pg_read_barrier();
	copy_answer(answer, &slot->contents.answer);
	relay(slot);
	slot->state = SLOT_FREE;
	return true;
}

/*
 * Free our slot.  Returns true if the request was still queued, so that no
 * writer has seen it or ever will.  A request that was taken may still commit,
 * but only if the writer holds the stream's append lock by now, or has held it.
 */
bool
requests_withdraw(bool only_if_queued)
{
	Chain *queue = &databases_my_slot()->requests;
	int me = compat_proc_number();
	bool queued;

	registry_lock(LW_EXCLUSIVE);
	queued = slots[me].state == SLOT_QUEUED;

	/* Going once round the queue keeps the other requests in order. */
	for (int left = queued ? queue->length : 0; left > 0; left--)
	{
		Chain one = chain_cut(queue, 1, links);

		if (one.first != me)
			chain_move(queue, &one, links);
	}
	if (slots[me].state == SLOT_ANSWERED)
		relay(&slots[me]);
	if (queued || !only_if_queued)
		set_state(&slots[me], SLOT_FREE);
	registry_unlock();
	return queued;
}

/* Does this database have a writer at work?  Takes no lock. */
bool
requests_are_served(void)
{
	return ((volatile DatabaseSlot *) databases_my_slot())->requests_served;
}

/* The writer that has our request, or NULL.  It may exit at any moment. */
PGPROC *
requests_taken_by(void)
{
	const RequestSlot *slot = &slots[compat_proc_number()];

	if (slot->state != SLOT_TAKEN)
		return NULL;
	pg_read_barrier();
	return GetPGProcByNumber(slot->writer);
}

/* Tell callers that this process is their database's writer. */
void
requests_begin_service(void)
{
	DatabaseSlot *database = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	database->requests_served = true;
	registry_unlock();
	am_writer = true;
}

/*
 * Go once round the queue, and copy out a batch of the oldest large requests,
 * or of the oldest small ones.  The caller holds the registry lock.
 */
static int
take_batch(Chain *queue, bool large, TakenRequest space[MAX_BATCH_REQUESTS])
{
	Size bytes = 0;
	int count = 0;

	for (int left = queue->length; left > 0; left--)
	{
		Chain one = chain_cut(queue, 1, links);
		RequestSlot *slot = &slots[one.first];
		Size size = slot->contents.request.payload_size;

		Assert(slot->state == SLOT_QUEUED);
		if ((size > MAX_SMALL_PAYLOAD) != large || count == MAX_BATCH_REQUESTS ||
			(large && count > 0 && bytes + size > MAX_LARGE_BATCH_BYTES))
		{
			chain_move(queue, &one, links);
			continue;
		}
		bytes += size;
		space[count].caller = one.first;
		copy_request(&space[count++].request, &slot->contents.request);
		slot->writer = compat_proc_number();
		set_state(slot, SLOT_TAKEN);
	}
	return count;
}

/*
 * Copy the next batch into "space", and return it as a list.  If that is empty,
 * the next request sets our latch.  The writer must have answered every request
 * that it took before.
 *
 * Small and large requests overtake each other.  No caller can tell, since each
 * has one request at a time.
 */
List *
requests_take(TakenRequest space[MAX_BATCH_REQUESTS])
{
	static bool large_is_next = false;
	DatabaseSlot *database = databases_my_slot();
	bool large = large_is_next;
	List *batch = NIL;
	int count;

	registry_lock(LW_EXCLUSIVE);
	count = take_batch(&database->requests, large, space);
	if (count == 0)
	{
		large = !large;
		count = take_batch(&database->requests, large, space);
	}
	large_is_next = !large && database->requests.length > 0;
	database->workers[WORKER_WRITER].idle = count == 0;
	registry_unlock();

	for (int i = 0; i < count; i++)
		batch = lappend(batch, &space[i]);
	return batch;
}

/*
 * Has the caller given up on this request?  Once true, that stays so.  This
 * takes no lock, and is safe in a signal handler.
 */
bool
requests_is_withdrawn(const TakenRequest *taken)
{
	return slots[taken->caller].taken_in != MyDatabaseId;
}

/* The caller holds the registry lock, and has seen that the slot is TAKEN by us. */
static void
store_answer(int caller, const AutonomousAnswer *answer, int relay_first, int relay_second)
{
	RequestSlot *slot = &slots[caller];

	copy_answer(&slot->contents.answer, answer);
	slot->relay_to[0] = relay_first;
	slot->relay_to[1] = relay_second;
	set_state(slot, SLOT_ANSWERED);
}

/*
 * Hand a batch's answers to the callers that still wait.  The transaction that
 * the answers rest on must have ended.  This neither raises nor allocates.
 *
 * With "relayed", we wake only the first caller, and each wakes two more.
 */
void
requests_answer(const List *batch, bool relayed)
{
	DatabaseSlot *database = databases_my_slot();
	TakenRequest *awaited[MAX_BATCH_REQUESTS];
	int count = 0;
	ListCell *cell;

	Assert(list_length(batch) <= MAX_BATCH_REQUESTS);
	registry_lock(LW_EXCLUSIVE);
	foreach(cell, batch)
		if (!requests_is_withdrawn(lfirst(cell)))
			awaited[count++] = lfirst(cell);

	/* Go backwards, since a caller that is awake anyway relays at once. */
	for (int i = count - 1; i >= 0; i--)
		store_answer(awaited[i]->caller, &awaited[i]->answer,
					 relayed && 2 * i + 1 < count ? awaited[2 * i + 1]->caller : NO_INDEX,
					 relayed && 2 * i + 2 < count ? awaited[2 * i + 2]->caller : NO_INDEX);
	database->workers[WORKER_WRITER].failures = 0;
	registry_unlock();

	for (int i = 0; i < (relayed ? Min(count, 1) : count); i++)
		requests_wake_caller(awaited[i]->caller);
}

/*
 * Answer every request that we still have with ANSWER_LOST.  The writer calls
 * this at exit, after its last transaction has ended and before it signs off.
 */
void
requests_end_service(void)
{
	DatabaseSlot *database = databases_my_slot();
	AutonomousAnswer lost = {.kind = ANSWER_LOST};

	registry_lock(LW_EXCLUSIVE);
	database->requests_served = false;
	for (int caller = 0; caller < MaxBackends; caller++)
		if (slots[caller].taken_in == MyDatabaseId)
		{
			store_answer(caller, &lost, NO_INDEX, NO_INDEX);
			requests_wake_caller(caller);
		}
	registry_unlock();
}

bool
requests_am_writer(void)
{
	return am_writer;
}
