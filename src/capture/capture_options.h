/*
 * capture_options.h
 *	  The arguments of a capture trigger.
 */
#ifndef STREAMS_CAPTURE_OPTIONS_H
#define STREAMS_CAPTURE_OPTIONS_H

#include "nodes/bitmapset.h"
#include "utils/rel.h"

/* Followed by a role's name, without quoting.  capture_creator.c adds it. */
#define CREATOR_OPTION "creator="

typedef struct CaptureOptions
{
	const char *name;  /* of the stream, or with "by" its prefix */
	AttrNumber by;	   /* or InvalidAttrNumber */
	Bitmapset *listed; /* the columns of "only" or "except"; NULL with neither */
	bool only;		   /* the listed columns are shown, not left out */
	List *creators;	   /* names of the roles whose grant is needed beside the owner's */
} CaptureOptions;

extern CaptureOptions capture_options_parse(const Trigger *trigger, Relation table);
extern bool capture_options_show(const CaptureOptions *options, AttrNumber column);

#endif /* STREAMS_CAPTURE_OPTIONS_H */
