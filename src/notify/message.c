/*
 * message.c
 *	  Lists of notifications, and the channels on which a stream is announced.
 */
#include "postgres.h"

#include "commands/async.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"

#include "base/arguments.h"
#include "notify/message.h"

Message *
message_make(const char *channel, const char *payload)
{
	Size channel_size = strlen(channel) + 1;
	Size payload_size = strlen(payload) + 1;
	Message *message = palloc(offsetof(Message, bytes) + channel_size + payload_size);

	message->subxact = InvalidSubTransactionId;
	message->size = (int) (channel_size + payload_size);
	memcpy(message->bytes, channel, channel_size);
	memcpy(message->bytes + channel_size, payload, payload_size);
	return message;
}

const char *
message_payload(const Message *message)
{
	return message->bytes + strlen(message->bytes) + 1;
}

/* Send a message by plain NOTIFY, in the current transaction. */
void
message_send(const Message *message)
{
	Async_Notify(message->bytes, message_payload(message));
}

/* Return how many bytes of a name the parser keeps in a LISTEN command. */
static int
channel_length_in_listen(const char *stream)
{
	int length = (int) strlen(stream);

	return length < NAMEDATALEN ? length : pg_mbcliplen(stream, length, NAMEDATALEN - 1);
}

/*
 * Return a stream's own channel: its name, cut as LISTEN cuts it, but never
 * inside a character.  SQL_ASCII knows no characters, so there the cut goes by
 * UTF-8 if the name is valid as such.  A UTF-8 client could be sent no other
 * cut.
 */
static char *
channel_of_stream(const char *stream)
{
	int length = (int) strlen(stream);

	if (length >= NAMEDATALEN && GetDatabaseEncoding() == PG_SQL_ASCII && pg_verify_mbstr(PG_UTF8, stream, length, true))
		return pnstrdup(stream, pg_encoding_mbcliplen(PG_UTF8, stream, length, NAMEDATALEN - 1));
	return pnstrdup(stream, channel_length_in_listen(stream));
}

SQL_FUNCTION(stream_channel)
{
	PG_RETURN_TEXT_P(cstring_to_text(channel_of_stream(name_argument(fcinfo, 0, "stream name"))));
}

/*
 * Add the messages for a stream's own channel, unless that channel is the
 * shared one, which names the stream anyway.
 */
static List *
announce_on_own_channel(List *messages, const char *stream, const char *shared_channel)
{
	const char *channel = channel_of_stream(stream);
	int cut = channel_length_in_listen(stream);

	if (strcmp(channel, shared_channel) != 0)
		messages = lappend(messages, message_make(channel, stream));

	/*
	 * In SQL_ASCII, LISTEN can cut the name elsewhere than stream_channel
	 * does.
	 */
	if (cut != (int) strlen(channel))
		messages = lappend(messages, message_make(pnstrdup(stream, cut), stream));
	return messages;
}

/*
 * Add to a list of Message those that announce the named streams: one on each
 * stream's own channel, and as few as hold all names, a line each, on the
 * shared channel.  An empty "shared_channel" means that there is none.
 */
List *
messages_announce(List *messages, const List *streams, const char *shared_channel)
{
	StringInfoData names;
	ListCell *cell;

	initStringInfo(&names);
	foreach(cell, streams)
	{
		const char *name = lfirst(cell);

		messages = announce_on_own_channel(messages, name, shared_channel);
		if (shared_channel[0] == '\0')
			continue;

		if (names.len + 1 + strlen(name) > MAX_NOTIFY_PAYLOAD)
		{
			messages = lappend(messages, message_make(shared_channel, names.data));
			resetStringInfo(&names);
		}
		if (names.len > 0)
			appendStringInfoChar(&names, '\n');
		appendStringInfoString(&names, name);
	}
	return names.len > 0 ? lappend(messages, message_make(shared_channel, names.data)) : messages;
}

static uint32
hash_message(const void *key, Size size)
{
	const Message *message = *(const Message *const *) key;

	return hash_bytes((const unsigned char *) message->bytes, message->size);
}

static int
compare_messages(const void *left, const void *right, Size size)
{
	const Message *a = *(const Message *const *) left;
	const Message *b = *(const Message *const *) right;

	return a->size != b->size || memcmp(a->bytes, b->bytes, a->size) != 0;
}

/*
 * Of equal messages at or after position "from", free all but the last.
 *
 * Postgres would keep the first.  Across transactions that is wrong: of "on",
 * "off", "on", a listener would be left with "off".
 */
List *
messages_fold(List *messages, int from)
{
	int count = list_length(messages);
	HASHCTL options = {
		.keysize = sizeof(Message *),
		.entrysize = sizeof(Message *),
		.hash = hash_message,
		.match = compare_messages,
		.hcxt = CurrentMemoryContext,
	};
	bool *repeated;
	HTAB *seen;
	int kept = from;

	if (count - from < 2)
		return messages;

	repeated = palloc(count * sizeof(bool));
	seen = hash_create("streams messages", count - from, &options,
					   HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	for (int i = count - 1; i >= from; i--)
	{
		CHECK_FOR_INTERRUPTS();
		(void) hash_search(seen, &lfirst(list_nth_cell(messages, i)), HASH_ENTER, &repeated[i]);
	}
	hash_destroy(seen);

	/* Nothing can fail from here on, so an error leaves the list whole. */
	for (int i = from; i < count; i++)
	{
		if (repeated[i])
			pfree(list_nth(messages, i));
		else
			lfirst(list_nth_cell(messages, kept++)) = list_nth(messages, i);
	}
	pfree(repeated);
	return list_truncate(messages, kept);
}
