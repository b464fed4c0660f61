/*
 * page.c
 *		The forms in which entries are sent.
 *
 * A payload gets into an event in one of three ways, none of which can end the
 * event or start another: as a JSON string, as base64, or with "data:" before
 * each of its lines.
 */
#include "serve/page.h"

#include "serve/json.h"

static bool
is_binary(const Page *page, int row)
{
	return !PQgetisnull(page->result, row, ENTRY_BYTES);
}

static Slice
payload_of(const Page *page, int row)
{
	return field_bytes(page->result, row, is_binary(page, row) ? ENTRY_BYTES : ENTRY_DATA);
}

static void
add_payloads(Buffer *buffer, const Page *page)
{
	for (int row = page->first; row < page->first + page->count; row++)
		buffer_add(buffer, payload_of(page, row).data, payload_of(page, row).length);
}

/* SQL can append anything to a stream of JSON, and what is not JSON becomes a string. */
static void
add_json_array(Buffer *buffer, const Page *page)
{
	buffer_add_text(buffer, "[");
	for (int row = page->first; row < page->first + page->count; row++)
	{
		Slice payload = payload_of(page, row);

		if (row > page->first)
			buffer_add_text(buffer, ",");
		if (is_json(payload))
			buffer_add(buffer, payload.data, payload.length);
		else
			add_json_string(buffer, payload);
	}
	buffer_add_text(buffer, "]");
}

/*
 * Add text as an event's data.  A client drops one space behind the colon, so
 * a line that begins with a space needs another, if "field" has none.
 */
static void
add_data_lines(Buffer *buffer, const char *field, Slice text)
{
	for (size_t start = 0, end = 0; start <= text.length; start = ++end)
	{
		while (end < text.length && text.data[end] != '\n' && text.data[end] != '\r')
			end++;
		buffer_add_text(buffer, field);
		if (end > start && text.data[start] == ' ' && strchr(field, ' ') == NULL)
			buffer_add_text(buffer, " ");
		buffer_add(buffer, text.data + start, end - start);
		buffer_add_text(buffer, "\n");
		if (end + 1 < text.length && text.data[end] == '\r' && text.data[end + 1] == '\n')
			end++;
	}
}

/* One event with all of the page, unless that is nothing. */
static void
add_data_event(Buffer *buffer, const Page *page, Format format)
{
	Buffer body = {0};

	if (format == FORMAT_JSON_EVENT && page->count > 0)
		add_json_array(&body, page);
	else
		add_payloads(&body, page);
	if (body.length == 0)
		return;

	buffer_add_text(buffer, "event: data\n");
	if (format == FORMAT_BASE64_EVENT)
	{
		buffer_add_text(buffer, "data:");
		add_base64(buffer, buffer_slice(&body));
		buffer_add_text(buffer, "\n");
	}
	else
		add_data_lines(buffer, "data:", buffer_slice(&body));
	buffer_add_text(buffer, "\n");
	buffer_free(&body);
}

static void
add_quoted_base64(Buffer *buffer, Slice bytes)
{
	buffer_add_text(buffer, "\"");
	add_base64(buffer, bytes);
	buffer_add_text(buffer, "\"");
}

static void
add_entry_event(Buffer *buffer, const Page *page, int row, bool raw)
{
	bool is_end = row == page->first + page->count;

	buffer_add_text(buffer, "id: ");
	buffer_add_number(buffer, field_bigint(page->result, row, ENTRY_STREAM_ID));
	buffer_add_text(buffer, ":");
	buffer_add_number(buffer, field_bigint(page->result, row, ENTRY_SEQ));
	buffer_add_text(buffer, is_end ? "\nevent: end\n" : (is_binary(page, row) ? "\nevent: bytes\n" : "\n"));

	if (raw && !is_binary(page, row))
		add_data_lines(buffer, "data: ", payload_of(page, row));
	else
	{
		buffer_add_text(buffer, "data: ");
		if (is_binary(page, row))
			add_quoted_base64(buffer, payload_of(page, row));
		else
			add_json_string(buffer, is_end ? field_bytes(page->result, row, ENTRY_END_STATUS) : payload_of(page, row));
		buffer_add_text(buffer, "\n");
	}
	buffer_add_text(buffer, "\n");
}

void
add_feed_event_id(Buffer *buffer, Position position)
{
	buffer_add_text(buffer, "id: ");
	buffer_add_number(buffer, position.after);
	if (position.after < position.until)
	{
		buffer_add_text(buffer, ":");
		buffer_add_number(buffer, position.until);
	}
	buffer_add_text(buffer, "\n");
}

static void
add_feed_event(Buffer *buffer, const Page *page, int row)
{
	const char *kind = PQgetvalue(page->result, row, ENTRY_KIND);
	bool is_end = !PQgetisnull(page->result, row, ENTRY_END_STATUS);

	add_feed_event_id(buffer, (Position){IN_FEED, field_bigint(page->result, row, ENTRY_FEED_SEQ), page->until});
	buffer_add_text(buffer, "data: {\"stream\":");
	add_json_string(buffer, field_bytes(page->result, row, ENTRY_STREAM));
	buffer_add_text(buffer, ",\"seq\":");
	buffer_add_number(buffer, field_bigint(page->result, row, ENTRY_SEQ));
	if (strcmp(kind, "entry") != 0)
		buffer_add_text(buffer, strcmp(kind, "deleted") == 0 ? ",\"deleted\":true" : ",\"removed\":true");
	else if (is_binary(page, row))
	{
		buffer_add_text(buffer, ",\"bytes\":");
		add_quoted_base64(buffer, payload_of(page, row));
	}
	else
	{
		buffer_add_text(buffer, is_end ? ",\"end\":" : ",\"data\":");
		add_json_string(buffer, field_bytes(page->result, row, is_end ? ENTRY_END_STATUS : ENTRY_DATA));
	}
	buffer_add_text(buffer, "}\n\n");
}

/* The chunk is the page's, and lasts until page_release(). */
Chunk *
page_encode(Page *page, Format format)
{
	Buffer buffer = {0};
	int end = page->first + page->count;

	if (page->encoded[format] != NULL)
		return page->encoded[format];

	switch (format)
	{
		case FORMAT_BYTES:
			add_payloads(&buffer, page);
			break;
		case FORMAT_JSON:
			add_json_array(&buffer, page);
			break;
		case FORMAT_ENTRY_EVENTS:
		case FORMAT_RAW_EVENTS:
			for (int row = page->first; row < end + (page->closed && format == FORMAT_ENTRY_EVENTS); row++)
				add_entry_event(&buffer, page, row, format == FORMAT_RAW_EVENTS);
			break;
		case FORMAT_FEED_EVENTS:
			for (int row = page->first; row < end; row++)
				add_feed_event(&buffer, page, row);
			break;
		default:
			add_data_event(&buffer, page, format);
			break;
	}
	return page->encoded[format] = chunk_from_buffer(&buffer);
}

void
page_release(Page *page)
{
	for (Format format = 0; format < NUM_FORMATS; format++)
		chunk_release(page->encoded[format]);
}
