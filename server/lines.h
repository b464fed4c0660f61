/*
 * lines.h
 *		Reading the lines of a UTF-8 file, however an editor has saved it.
 */
#ifndef LINES_H
#define LINES_H

#include "common.h"

typedef enum LineStatus
{
	LINE_READ,
	LINE_NOT_YET, /* reading on would block */
	LINE_END_OF_FILE,
	LINE_ERROR,
} LineStatus;

/* Set the first two fields, zero the rest, and free "buffer" afterwards. */
typedef struct LineReader
{
	int fd;
	size_t max_length; /* of a line, in bytes */

	int64_t number;	  /* of the line that was last read or refused, from 1 */
	const char *text; /* after LINE_READ and until the next call; has no terminator */
	size_t length;
	char problem[128]; /* after LINE_ERROR: a phrase to follow "line 7" */

	char *buffer;
	size_t capacity;
	size_t start;	/* of the next line */
	size_t scanned; /* there is no line end from start up to here */
	size_t end;
	bool at_end_of_file;
	bool has_line_feeds;
} LineReader;

extern LineStatus read_line(LineReader *reader, bool wait);

#endif /* LINES_H */
