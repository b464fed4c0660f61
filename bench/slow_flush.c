/*
 * slow_flush.c
 *		An LD_PRELOAD shim that makes each flush slower, like network storage.
 *
 * SLOW_FLUSH_FILE names a file that holds the delay in microseconds, as one
 * native 32-bit integer.  It is mapped, so the benchmark can change the delay
 * under a running server.  The real flush always happens.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile uint32_t *delay_us;

__attribute__((constructor)) static void
map_delay(void)
{
	const char *path = getenv("SLOW_FLUSH_FILE");
	void *mapping;
	int fd;

	if (path == NULL)
		return;
	fd = open(path, O_RDONLY);
	if (fd < 0)
		err(1, "could not open \"%s\"", path);
	mapping = mmap(NULL, sizeof(*delay_us), PROT_READ, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED)
		err(1, "could not map \"%s\"", path);
	close(fd);
	delay_us = mapping;
}

static int
flush_slowly(long call, int fd)
{
	long us = delay_us != NULL ? *delay_us : 0;
	struct timespec left = {us / 1000000, us % 1000000 * 1000};

	/* A signal must not shorten the delay: it would not hurry a disk. */
	while (us > 0 && nanosleep(&left, &left) != 0 && errno == EINTR)
		continue;
	return (int) syscall(call, fd);
}

int
fdatasync(int fd)
{
	return flush_slowly(SYS_fdatasync, fd);
}

int
fsync(int fd)
{
	return flush_slowly(SYS_fsync, fd);
}
