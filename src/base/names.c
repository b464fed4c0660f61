/*
 * names.c
 *	  The rules for names of streams and consumers, keys and statuses.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "base/common.h"
#include "base/errors.h"
#include "base/names.h"

/* Offset of the first control character, or -1. */
static int
find_control_character(const unsigned char *bytes, int length)
{
	for (int i = 0; i < length; i++)
	{
		if (bytes[i] < 0x20 || bytes[i] == 0x7F)
			return i;

		/* U+0080 to U+009F; some clients take one of them for a line break. */
		if (bytes[i] == 0xC2 && i + 1 < length && bytes[i + 1] < 0xA0 &&
			GetDatabaseEncoding() == PG_UTF8)
			return i;
	}
	return -1;
}

static char *
checked_text(Datum value, int least, const char *what)
{
	const text *name = DatumGetTextPP(value);
	int length = VARSIZE_ANY_EXHDR(name);
	int control;

	if (length < least || length > MAX_NAME_LENGTH)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid(what, NULL),
				errdetail("It has %d bytes.", length),
				errhint("Use %d to %d bytes.", least, MAX_NAME_LENGTH));

	control = find_control_character((const unsigned char *) VARDATA_ANY(name), length);
	if (control >= 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_invalid(what, NULL),
				errdetail("It has a control character at byte %d.", control + 1),
				errhint("Remove or escape line breaks, tabs and other control characters."));

	return text_to_cstring(name);
}

char *
checked_prefix(Datum value)
{
	return checked_text(value, 0, "prefix");
}

/* Would checked_name() accept it? */
bool
name_is_valid(Datum value)
{
	const text *name = DatumGetTextPP(value);
	int length = VARSIZE_ANY_EXHDR(name);

	return length >= 1 && length <= MAX_NAME_LENGTH &&
		   find_control_character((const unsigned char *) VARDATA_ANY(name), length) < 0;
}

char *
checked_name(Datum value, const char *what)
{
	return checked_text(value, 1, what);
}

/* How many bytes of the name the parser keeps when it is the identifier in LISTEN. */
int
channel_length_in_listen(const char *stream)
{
	int length = (int) strlen(stream);

	return length < NAMEDATALEN ? length : pg_mbcliplen(stream, length, NAMEDATALEN - 1);
}

/*
 * Cuts the name as LISTEN does, but never inside a character.  SQL_ASCII knows
 * no characters, so there it goes by UTF-8 if the name is valid as such.  A
 * UTF-8 client could be sent no other cut.
 */
char *
channel_of_stream(const char *stream)
{
	int length = (int) strlen(stream);

	if (length >= NAMEDATALEN && GetDatabaseEncoding() == PG_SQL_ASCII && pg_verify_mbstr(PG_UTF8, stream, length, true))
		return pnstrdup(stream, pg_encoding_mbcliplen(PG_UTF8, stream, length, NAMEDATALEN - 1));
	return pnstrdup(stream, channel_length_in_listen(stream));
}
