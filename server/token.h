/*
 * token.h
 *		The secrets, and the JWTs that say who may do what.
 */
#ifndef TOKEN_H
#define TOKEN_H

#include "options.h"

#define SECRET_VARIABLE "PG_STREAMS_SECRET"
#define MIN_SECRET_LENGTH 32

/* The entry for a command's table of options; "path" is a const char **. */
#define SECRET_FILE_OPTION(path)                                                                                                   \
	{                                                                                                                              \
		"secret-file", 0, "FILE", set_text, path, "secrets, one a line, of which the first signs\n(default: $" SECRET_VARIABLE ")" \
	}

/* None of these implies another. */
typedef enum Access
{
	ACCESS_READ,
	ACCESS_APPEND,
	ACCESS_MANAGE,
	ACCESS_KINDS
} Access;

/* "read", "append" and "manage", as in the claims. */
extern const char *const access_names[ACCESS_KINDS];

typedef struct Secrets Secrets;
typedef struct Token Token;

/* From the file, or if that is NULL from the environment; NULL if that has none.  Ends the program over a bad one. */
extern Secrets *secrets_load(const char *path);
extern void secrets_free(Secrets *secrets);

/* Returns a string to free. */
extern char *token_mint(const Secrets *secrets, const TextList patterns[ACCESS_KINDS], int64_t expires_at_s);

/*
 * Returns a token that is valid at now_ms (see unix_time_ms).  Or else it returns
 * NULL, and sets *problem to a constant that is fit for a reply or a header.
 */
extern Token *token_verify(const Secrets *secrets, const char *text, size_t length, int64_t now_ms, const char **problem);
extern Token *token_from_claims(const char *json, size_t length, int64_t now_ms, const char **problem);
extern void token_free(Token *token);

/* The first moment at which the token is invalid.  Whoever keeps a Token must check this at each use. */
extern int64_t token_expires_at_ms(const Token *token);

extern bool token_allows_name(const Token *token, Access access, const char *name, size_t length);
extern bool token_allows_prefix(const Token *token, Access access, const char *prefix, size_t length);

#endif /* TOKEN_H */
