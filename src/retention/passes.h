/*
 * passes.h
 *	  The retention worker's transactions, and streams that resist them.
 */
#ifndef STREAMS_PASSES_H
#define STREAMS_PASSES_H

/* Visits only ever set these. */
typedef struct Outcome
{
	bool progress;	 /* some stream was not skipped */
	bool unfinished; /* some stream is due again at once */
	bool forbidden;	 /* retention must not run in this database now */
	bool failed;	 /* through no stream's fault */
} Outcome;

extern int passes_run(const int64 *ids, int count, Outcome *outcome);
extern bool passes_run_chores(void);
extern bool passes_any_contended(void);
extern void passes_serve_contended(bool other_work, Outcome *outcome);

#endif /* STREAMS_PASSES_H */
