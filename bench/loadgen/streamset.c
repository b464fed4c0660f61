/*
 * streamset.c
 *		Streams by number: their names, and queues of them without duplicates.
 */
#include "streamset.h"

#include "options.h"

/* Writes the name into NAME_SIZE bytes, and returns its length. */
int
format_stream_name(char *name, int stream)
{
	return snprintf(name, NAME_SIZE, "%s%d%s", options.prefix, stream, options.suffix);
}

/* Writes an array literal of one name or more into count * NAME_SIZE + 2 bytes. */
void
format_stream_array(char *array, const int *streams, int count)
{
	for (int i = 0; i < count; i++)
	{
		*array++ = i == 0 ? '{' : ',';
		array += format_stream_name(array, streams[i]);
	}
	memcpy(array, "}", 2);
}

/*
 * The name ends with the text, the line or the array element.  Returns -1 if
 * it is not of this run.
 */
int
parse_stream_name(const char *name)
{
	size_t skip = strlen(options.prefix);
	char *end;
	long stream;

	if (strncmp(name, options.prefix, skip) != 0)
		return -1;
	stream = strtol(name + skip, &end, 10);
	if (end == name + skip || strncmp(end, options.suffix, strlen(options.suffix)) != 0 ||
		strchr("\n,}", end[strlen(options.suffix)]) == NULL)
		return -1;
	return stream >= 0 && stream < options.streams ? (int) stream : -1;
}

void
streamset_init(StreamSet *set)
{
	set->ring = allocate(options.streams, sizeof(int));
	set->member = allocate(options.streams, sizeof(bool));
}

void
streamset_add(StreamSet *set, int stream)
{
	if (set->member[stream])
		return;
	set->member[stream] = true;
	set->ring[(set->head + set->count++) % options.streams] = stream;
}

/* Removes the oldest member.  The set must not be empty. */
int
streamset_take(StreamSet *set)
{
	int stream = set->ring[set->head];

	set->head = (set->head + 1) % options.streams;
	set->count--;
	set->member[stream] = false;
	return stream;
}
