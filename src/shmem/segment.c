/*
 * segment.c
 *	  The extension's shared memory and lock tranches.
 *
 * The shared memory is one area of fixed size in the main segment, cut into a
 * part per module.  It exists only if the library is preloaded.  Otherwise no
 * stream can be written, and the functions that read do without it.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/common.h"
#include "shmem/segment.h"

#define MAX_PARTS 32

typedef struct ShmemPart
{
	Size (*size)(void);
	void (*attach)(void *area, bool initialize);
} ShmemPart;

typedef struct SegmentHeader
{
	int tranches[NUM_TRANCHES];
} SegmentHeader;

/*
 * Users see these names as wait events, so they must not change.  The registry
 * lock is named for the notifier's queue, which it also covers.
 */
static const char *const tranche_names[NUM_TRANCHES] = {
	[TRANCHE_REGISTRY] = "StreamsQueue",
	[TRANCHE_WAITERS] = "StreamsWaiters",
	[TRANCHE_TAIL_CACHE] = "StreamsTailCache",
	[TRANCHE_GROUPS] = "StreamsGroups",
};

static ShmemPart parts[MAX_PARTS];
static int num_parts = 0;
static SegmentHeader *header = NULL;
static shmem_request_hook_type previous_request_hook = NULL;
static shmem_startup_hook_type previous_startup_hook = NULL;

static Size
total_size(void)
{
	Size size = CACHELINEALIGN(sizeof(SegmentHeader));

	for (int i = 0; i < num_parts; i++)
		size = add_size(size, CACHELINEALIGN(parts[i].size()));
	return size;
}

static void
request_shmem(void)
{
	if (previous_request_hook != NULL)
		previous_request_hook();
	RequestAddinShmemSpace(total_size());
}

/* Create or find the area, and hand each module its part. */
static void
start_shmem(void)
{
	bool found;
	char *next;

	if (previous_startup_hook != NULL)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	header = ShmemInitStruct(EXTENSION_NAME, total_size(), &found);
	if (!found)
		memset(header, 0, total_size());

	for (int i = 0; i < NUM_TRANCHES; i++)
	{
		if (!found)
			header->tranches[i] = compat_new_tranche(tranche_names[i]);
		compat_register_tranche(header->tranches[i], tranche_names[i]);
	}

	next = (char *) header + CACHELINEALIGN(sizeof(SegmentHeader));
	for (int i = 0; i < num_parts; i++)
	{
		parts[i].attach(next, !found);
		next += CACHELINEALIGN(parts[i].size());
	}
	LWLockRelease(AddinShmemInitLock);
}

/*
 * Ask for a module's part of the area, while the library is being preloaded.
 * With "initialize", attach() is given zeroed memory that nobody else sees yet.
 */
void
shmem_add_part(Size (*size)(void), void (*attach)(void *area, bool initialize))
{
	if (num_parts == MAX_PARTS)
		elog(ERROR, "too many parts of shared memory");
	parts[num_parts++] = (ShmemPart){size, attach};
	if (num_parts > 1)
		return;

	previous_request_hook = shmem_request_hook;
	shmem_request_hook = request_shmem;
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = start_shmem;
}

/* Is there shared memory?  If not, no part of it may be touched. */
bool
shmem_is_preloaded(void)
{
	return header != NULL;
}

void
shmem_init_lock(LWLock *lock, Tranche tranche)
{
	LWLockInitialize(lock, header->tranches[tranche]);
}
