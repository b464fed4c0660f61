/*
 * requests.c
 *	  Autonomous appends on their way to a database's writer, and its answers.
 *
 * A backend has at most one request, so each has a slot:
 *
 *		FREE --caller--> QUEUED --writer--> TAKEN --writer--> ANSWERED
 *
 * The caller can make it FREE again from any state, at once: the writer works
 * on a copy, and answers only a slot that is still TAKEN.  That cannot be a
 * later request's, of this backend or its successor, as a database has one
 * writer, which takes no more until it is done with all that it took.  Another
 * database's writer may take the successor's, so a slot says whose it is.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "autonomous/requests.h"
#include "shmem/databases.h"

/*
 * Writing a payload above this size takes about as long as a commit.  Such large
 * requests get batches of their own, which take turns with those of the others.
 */
#define MAX_SMALL_PAYLOAD (64 * 1024)

/* What a small request may have to wait for, unless a single payload is larger.  Enough to share a flush well. */
#define MAX_LARGE_BATCH_BYTES (4 * 1024 * 1024)

typedef enum SlotState
{
	SLOT_FREE,
	SLOT_QUEUED, /* and in its DatabaseSlot's chain */
	SLOT_TAKEN,
	SLOT_ANSWERED
} SlotState;

/*
 * The contents are the caller's while the slot is FREE or ANSWERED, and it goes
 * from the second to the first by itself.  All else is written under the registry
 * lock.  "state" and "taken_by" may be read without it.
 */
typedef struct Slot
{
	volatile SlotState state;
	volatile Oid taken_by; /* the writer's database while TAKEN, else InvalidOid */
	int relay_to[2];	   /* while ANSWERED: callers for this one to wake, or NO_INDEX */
	union
	{
		Request request;
		Answer answer;
	} contents;
} Slot;

/* Both by proc number. */
static Slot *slots = NULL;
static int *links = NULL;

static bool am_writer = false;

Size
requests_shmem_size(void)
{
	return mul_size(MaxBackends, sizeof(Slot) + sizeof(int));
}

void
requests_shmem_attach(void *area, bool initialize)
{
	slots = area;
	links = (int *) (slots + MaxBackends);
}

/* These two leave out what is not in use, which is most. */
static void
copy_request(Request *to, const Request *from)
{
	Size payload = from->segment == DSM_HANDLE_INVALID ? from->payload_size : 0;

	memcpy(to, from, offsetof(Request, payload) + payload);
}

static void
copy_answer(Answer *to, const Answer *from)
{
	memcpy(to, from, from->outcome == OUTCOME_FAILED ? sizeof(Answer) : offsetof(Answer, error));
}

static void
set_state(Slot *slot, SlotState state)
{
	AssertRegistryExclusive();
	slot->taken_by = state == SLOT_TAKEN ? MyDatabaseId : InvalidOid;
	pg_write_barrier();
	slot->state = state;
}

static void
wake_caller(int caller)
{
	SetLatch(&GetPGProcByNumber(caller)->procLatch);
}

static void
relay(const Slot *slot)
{
	for (Size i = 0; i < lengthof(slot->relay_to); i++)
		if (slot->relay_to[i] != NO_INDEX)
			wake_caller(slot->relay_to[i]);
}

void
requests_submit(const Request *request)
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
 * Returns false if there is no answer yet.  Our latch is set when there is, but
 * perhaps by another caller, which can be stopped.  So do not sleep for long.
 */
bool
requests_collect(Answer *answer)
{
	Slot *slot = &slots[compat_proc_number()];

	if (slot->state != SLOT_ANSWERED)
		return false;
	pg_read_barrier();
	copy_answer(answer, &slot->contents.answer);
	relay(slot);
	slot->state = SLOT_FREE;
	return true;
}

/* Goes once round the queue, which keeps the others in order. */
static void
leave_queue(Chain *queue, int caller)
{
	for (int left = queue->length; left > 0; left--)
	{
		Chain one = chain_cut(queue, 1, links);

		if (one.first != caller)
			chain_move(queue, &one, links);
	}
}

static bool
withdraw(bool only_if_queued)
{
	DatabaseSlot *database = databases_my_slot();
	int me = compat_proc_number();
	bool queued;

	registry_lock(LW_EXCLUSIVE);
	queued = slots[me].state == SLOT_QUEUED;
	if (queued)
		leave_queue(&database->requests, me);
	if (slots[me].state == SLOT_ANSWERED)
		relay(&slots[me]);
	if (queued || !only_if_queued)
		set_state(&slots[me], SLOT_FREE);
	registry_unlock();
	return queued;
}

/* If this returns true, no writer has seen the request, or will. */
bool
requests_withdraw_if_queued(void)
{
	return withdraw(true);
}

/* The entry may still commit, but only if its writer has the append lock by now, or had it. */
void
requests_withdraw(void)
{
	(void) withdraw(false);
}

/* Is a writer at work? */
bool
requests_are_served(void)
{
	return ((volatile DatabaseSlot *) databases_my_slot())->requests_served;
}

void
requests_begin_service(void)
{
	DatabaseSlot *database = databases_my_slot();

	registry_lock(LW_EXCLUSIVE);
	database->requests_served = true;
	registry_unlock();
	am_writer = true;
}

/* Goes once round the queue, and copies a batch of the oldest large requests, or of the oldest small ones. */
static int
take_batch(Chain *queue, bool large, Errand errands[MAX_ERRANDS])
{
	Size bytes = 0;
	int count = 0;

	for (int left = queue->length; left > 0; left--)
	{
		Chain one = chain_cut(queue, 1, links);
		Slot *slot = &slots[one.first];
		Size size = slot->contents.request.payload_size;

		Assert(slot->state == SLOT_QUEUED);
		if ((size > MAX_SMALL_PAYLOAD) != large || count == MAX_ERRANDS ||
			(large && count > 0 && bytes + size > MAX_LARGE_BATCH_BYTES))
		{
			chain_move(queue, &one, links);
			continue;
		}
		bytes += size;
		errands[count].caller = one.first;
		copy_request(&errands[count++].request, &slot->contents.request);
		set_state(slot, SLOT_TAKEN);
	}
	return count;
}

/*
 * Copies the next batch.  If there is none, the next request sets our latch.
 *
 * Each caller has one request at a time, so no order among them is promised.
 */
int
requests_take(Errand errands[MAX_ERRANDS])
{
	static bool large_is_next = false;
	DatabaseSlot *database = databases_my_slot();
	bool large = large_is_next;
	int count;

	registry_lock(LW_EXCLUSIVE);
	count = take_batch(&database->requests, large, errands);
	if (count == 0)
	{
		large = !large;
		count = take_batch(&database->requests, large, errands);
	}
	large_is_next = !large && database->requests.length > 0;
	database->workers[WORKER_WRITER].idle = count == 0;
	registry_unlock();
	return count;
}

/* Takes no lock, and serves in a signal handler.  Once true, it stays so. */
bool
requests_is_withdrawn(const Errand *errand)
{
	return slots[errand->caller].taken_by != MyDatabaseId;
}

static void
store_answer(int caller, const Answer *answer, int relay_first, int relay_second)
{
	Slot *slot = &slots[caller];

	copy_answer(&slot->contents.answer, answer);
	slot->relay_to[0] = relay_first;
	slot->relay_to[1] = relay_second;
	set_state(slot, SLOT_ANSWERED);
}

static int
caller_at(Errand *const *errands, int count, int n)
{
	return n < count ? errands[n]->caller : NO_INDEX;
}

/*
 * Nothing that the answers rest on may be uncommitted.  Does not raise or
 * allocate.  With "relayed", we wake one caller, and each wakes two more.
 */
void
requests_answer(const List *errands, bool relayed)
{
	DatabaseSlot *database = databases_my_slot();
	Errand *awaited[MAX_ERRANDS];
	int count = 0;
	int relays;
	ListCell *cell;

	Assert(list_length(errands) <= MAX_ERRANDS);
	registry_lock(LW_EXCLUSIVE);
	foreach(cell, errands)
		if (!requests_is_withdrawn(lfirst(cell)))
			awaited[count++] = lfirst(cell);

	/* Backwards, since a caller that is awake anyway relays at once. */
	relays = relayed ? count : 0;
	for (int i = count - 1; i >= 0; i--)
		store_answer(awaited[i]->caller, &awaited[i]->answer,
					 caller_at(awaited, relays, 2 * i + 1), caller_at(awaited, relays, 2 * i + 2));
	database->workers[WORKER_WRITER].failures = 0;
	registry_unlock();

	for (int i = 0; i < (relayed ? Min(count, 1) : count); i++)
		wake_caller(awaited[i]->caller);
}

/* After the writer's last transaction has ended, and before it signs off. */
void
requests_end_service(void)
{
	DatabaseSlot *database = databases_my_slot();
	Answer lost = {.outcome = OUTCOME_LOST};

	registry_lock(LW_EXCLUSIVE);
	database->requests_served = false;
	for (int caller = 0; caller < MaxBackends; caller++)
		if (slots[caller].taken_by == MyDatabaseId)
		{
			store_answer(caller, &lost, NO_INDEX, NO_INDEX);
			wake_caller(caller);
		}
	registry_unlock();
}

bool
requests_am_writer(void)
{
	return am_writer;
}
