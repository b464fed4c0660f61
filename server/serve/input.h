/*
 * input.h
 *		Making a request of what a client sends.
 */
#ifndef INPUT_H
#define INPUT_H

#include "serve/request.h"

typedef enum InputStage
{
	INPUT_AWAITED, /* nothing of the request has come */
	INPUT_HEAD,
	INPUT_BODY,
	INPUT_COMPLETE,
	INPUT_ABANDONED /* it has its answer, and cannot be read to its end */
} InputStage;

typedef struct Input Input;

struct Input
{
	Request request;
	InputStage stage;
	bool is_answered; /* which can be at any stage */

	/* The request has been abandoned to make room, while another connection's was being parsed. */
	void (*evicted)(Input *input);

	/* Private. */
	llhttp_t parser;
	Buffer head; /* the target and the known headers' values, each with a NUL */
	size_t part_at;
	size_t header_bytes;
	Header header; /* the one being read, or NUM_HEADERS */
	uint16_t value_at[NUM_HEADERS];
	KnownToken known_token;
	bool is_arriving;
	TAILQ_ENTRY(Input)
	arrival;
};

extern void input_await(Input *input, bool is_for_metrics, bool is_over_limit);
extern size_t input_parse(Input *input, const char *data, size_t length);
extern uint64_t input_body_bytes_due(const Input *input);
extern void input_abandon(Input *input, int status, const char *message);
extern void input_free_body(Input *input);

#endif /* INPUT_H */
