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

/* Return the offset of the first control character, or -1. */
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

/*
 * Return a text as a C string, or raise an error unless it has from "least" to
 * MAX_NAME_LENGTH bytes and no control character.
 */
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

/* Would checked_name() accept the text? */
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
