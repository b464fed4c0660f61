/*
 * lines.c
 *		Reading the lines of a UTF-8 file, however an editor has saved it.
 *
 * Lines end with LF or CRLF, or with CR in a file that has no LF at all.  The
 * last needs no end, and a byte-order mark is no part of the first.  Unlike
 * getline(), this bounds a line's length, and can say that the next line has not
 * arrived yet.
 */
#include "lines.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>
#include <unistr.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define MARK_LENGTH 3
#define READ_SIZE 65536

static LineStatus
refuse_long_line(LineReader *reader)
{
	snprintf(reader->problem, sizeof(reader->problem), "is longer than %zu bytes", reader->max_length);
	return LINE_ERROR;
}

/* Hand out the line that ends at buffer[stop], if it is text. */
static LineStatus
take_line(LineReader *reader, size_t stop)
{
	const char *text = reader->buffer + reader->start;
	size_t length = stop - reader->start;

	reader->start = reader->scanned = Min(stop + 1, reader->end);
	if (length > 0 && text[length - 1] == '\r')
		length--;
	if (++reader->number == 1 && length >= MARK_LENGTH && memcmp(text, BYTE_ORDER_MARK, MARK_LENGTH) == 0)
	{
		text += MARK_LENGTH;
		length -= MARK_LENGTH;
		if (length == 0 && stop == reader->end)
			return LINE_END_OF_FILE;
	}

	reader->text = text;
	reader->length = length;
	if (length > reader->max_length)
		return refuse_long_line(reader);
	if (memchr(text, '\0', length) != NULL)
		strcpy(reader->problem, "is not UTF-8 text: it has a zero byte, as UTF-16 and binary files do");
	else if (u8_check((const uint8_t *) text, length) != NULL)
		strcpy(reader->problem, "is not UTF-8 text; iconv converts other encodings");
	else
		return LINE_READ;
	return LINE_ERROR;
}

/* Add what the file has ready to the buffer.  LINE_READ means to look at the buffer again. */
static LineStatus
fill_buffer(LineReader *reader, bool wait)
{
	struct pollfd input = {.fd = reader->fd, .events = POLLIN};
	ssize_t count;

	if (poll(&input, 1, wait ? -1 : 0) == 0)
		return LINE_NOT_YET;

	if (reader->start > 0)
	{
		memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
		reader->end -= reader->start;
		reader->scanned -= reader->start;
		reader->start = 0;
	}
	if (reader->capacity < reader->end + READ_SIZE)
	{
		reader->capacity = 2 * reader->end + READ_SIZE;
		reader->buffer = xrealloc(reader->buffer, reader->capacity);
	}

	count = read(reader->fd, reader->buffer + reader->end, READ_SIZE);
	if (count < 0 && errno != EINTR && errno != EAGAIN)
	{
		reader->number++;
		snprintf(reader->problem, sizeof(reader->problem), "could not be read: %m");
		return LINE_ERROR;
	}
	reader->at_end_of_file = count == 0;
	reader->end += Max(count, 0);
	return LINE_READ;
}

/* Look for a line's end in what has not been searched, and leave "scanned" there or at the end. */
static bool
scan_for(LineReader *reader, char line_end)
{
	const char *found = NULL;

	if (reader->scanned < reader->end)
		found = memchr(reader->buffer + reader->scanned, line_end, reader->end - reader->scanned);
	reader->scanned = found ? (size_t) (found - reader->buffer) : reader->end;
	return found != NULL;
}

/* Read the next line.  Without "wait", return LINE_NOT_YET rather than block. */
LineStatus
read_line(LineReader *reader, bool wait)
{
	while (!reader->at_end_of_file)
	{
		LineStatus status;

		if (scan_for(reader, '\n'))
		{
			reader->has_line_feeds = true;
			return take_line(reader, reader->scanned);
		}
		if (reader->end - reader->start > reader->max_length + MARK_LENGTH + 1)
		{
			reader->number++;
			return refuse_long_line(reader);
		}
		if ((status = fill_buffer(reader, wait)) != LINE_READ)
			return status;
	}

	if (reader->start == reader->end)
		return LINE_END_OF_FILE;
	if (!reader->has_line_feeds)
	{
		reader->scanned = reader->start;
		scan_for(reader, '\r');
	}
	return take_line(reader, reader->scanned);
}
