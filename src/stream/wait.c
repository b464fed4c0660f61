/*
 * wait.c
 *	  stream_wait.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/arguments.h"
#include "base/result_set.h"
#include "consumer/consume.h"

/* At about 100 bytes each. */
#define MAX_WAIT_STREAMS 1000000

static Datum
ready_names(const Cursors *call)
{
	Datum *names = palloc(call->count * sizeof(Datum));
	int count = 0;

	for (int i = 0; i < call->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (call->ready[i])
			names[count++] = CStringGetTextDatum(call->streams[i]);
	}
	return PointerGetDatum(construct_array(names, count, TEXTOID, -1, false, TYPALIGN_INT));
}

SQL_FUNCTION(stream_wait)
{
	Cursors call = {.raise_errors = true};
	Interval timeout = interval_argument(fcinfo, 2, "timeout", NULL);
	TupleDesc result = result_of_procedure(fcinfo);
	Detachment detachment;
	Waiting waiting;

	cursors_arguments(&call, fcinfo, 3, MAX_WAIT_STREAMS);
	call.consumer = PG_ARGISNULL(4) ? NULL : name_argument(fcinfo, 4, "consumer name");
	call.ready = palloc0(call.count * sizeof(bool));
	if (call.consumer != NULL && !PG_ARGISNULL(1))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot wait from both \"after\" and \"consumer\""),
				errhint("A consumer waits from its checkpoints."));

	waiting = (Waiting){call.streams, call.count, call.consumer, interval_microseconds(&timeout),
						call.consumer != NULL ? consume_look : cursors_look, &call};
	detachment = caller_prepare_to_detach(fcinfo, "stream_wait", waiting.microseconds > 0);
	wait_in_procedure(&waiting, &detachment);
	return result_of_one_value(result, ready_names(&call));
}
