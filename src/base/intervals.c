/*
 * intervals.c
 *	  The rules for waits, ages and timeouts.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/datetime.h"

#include "base/intervals.h"

/* A month is 30 days and a day 24 hours, as when intervals are compared. */
int64
interval_microseconds(const Interval *interval)
{
	int64 days = (int64) interval->month * DAYS_PER_MONTH + interval->day;

	return days * USECS_PER_DAY + interval->time;
}

/*
 * Add an interval to a time, and return infinity on overflow.  The time may
 * come from a row, which an UPDATE may have set to anything.
 */
TimestampTz
interval_after(TimestampTz moment, const Interval *interval)
{
	TimestampTz result;

	if (pg_add_s64_overflow(moment, interval_microseconds(interval), &result) || result >= END_TIMESTAMP)
		return DT_NOEND;
	return result;
}

/*
 * Is the interval between zero and MAX_INTERVAL_YEARS?  Its parts are checked
 * first, so that their sum cannot overflow.
 */
bool
interval_is_usable(const Interval *interval)
{
	const int64 max_days = (int64) MAX_INTERVAL_YEARS * MONTHS_PER_YEAR * DAYS_PER_MONTH;
	const int64 max_time = max_days * USECS_PER_DAY;
	int64 days = (int64) interval->month * DAYS_PER_MONTH + interval->day;

	if (days < -max_days || days > max_days || interval->time < -max_time || interval->time > max_time)
		return false;
	return interval_microseconds(interval) >= 0 && interval_microseconds(interval) <= max_time;
}

/*
 * Parse as interval_in() does, but return false for bad input, because a
 * setting's check hook must not raise an error.
 */
bool
interval_parse(const char *input, Interval *result)
{
	char buffer[256];
	char *fields[MAXDATEFIELDS];
	int types[MAXDATEFIELDS];
	int nfields;
	int kind;
	int error;
	struct pg_itm_in parts = {0};

	if (input[0] == '\0')
		input = "0";

	error = ParseDateTime(input, buffer, sizeof(buffer), fields, types, MAXDATEFIELDS, &nfields);
	if (error == 0)
		error = DecodeInterval(fields, types, nfields, INTERVAL_FULL_RANGE, &kind, &parts);
	if (error == DTERR_BAD_FORMAT)
		error = DecodeISO8601Interval(unconstify(char *, input), &kind, &parts);
	return error == 0 && kind == DTK_DELTA && itmin2interval(&parts, result) == 0;
}
