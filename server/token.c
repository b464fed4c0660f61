/*
 * token.c
 *		The secrets, and the JWTs that say who may do what.
 *
 * A token is signed with HS256, and has these claims:
 *
 *		{"exp": 1767225600, "streams": {"read": ["user:7:*"], "append": ["chat:42"]}}
 *
 * A pattern is one exact name, or a prefix followed by "*".  Only a final "*" is
 * special, and all is compared bytewise.  Strangers choose the text of a token,
 * so the claims are parsed only once its signature has been found good.
 */
#include "token.h"

#include <cjose/cjose.h>
#include <ctype.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <unistd.h>

#include "lines.h"

#define MAX_SECRET_LENGTH 4096

/* Each secret costs a forged token one HMAC. */
#define MAX_SECRETS 16

/* Later expiries are cut to this, the year 10000, so that sums of times cannot overflow. */
#define LAST_MOMENT_MS 253402300800000.0

const char *const access_names[ACCESS_KINDS] = {"read", "append", "manage"};

struct Secrets
{
	int count;
	cjose_jwk_t *keys[MAX_SECRETS];
};

/*
 * A server keeps a token for each connection, so it is one small allocation.
 * "patterns" has a record for each: a digit for its Access, PREFIX_RECORD or
 * NAME_RECORD, and the text with a terminator.  An empty record ends them.
 */
struct Token
{
	int64_t expires_at_ms;
	char patterns[];
};

#define PREFIX_RECORD '*'
#define NAME_RECORD '='
#define RECORD_HEADER 2

static void
add_secret(Secrets *secrets, const char *text, size_t length)
{
	secrets->keys[secrets->count++] = checked(cjose_jwk_create_oct_spec((const uint8_t *) text, length, NULL));
}

/*
 * Why a line of a secret file is no secret, or NULL.  A line is the key as it
 * stands, so a stray space would make every token bad, and a comment would be a
 * key that can be guessed.
 */
static const char *
secret_line_problem(const char *text, size_t length)
{
	if (text[0] == '#' && memchr(text, ' ', length) != NULL)
		return "looks like a comment, which the file cannot have";
	if (memmem(text, length, SECRET_VARIABLE, strlen(SECRET_VARIABLE)) != NULL)
		return "names " SECRET_VARIABLE "; write the secret alone";
	if (isspace((unsigned char) text[0]) || isspace((unsigned char) text[length - 1]))
		return "starts or ends with a space, which would be part of the secret";
	if (length < MIN_SECRET_LENGTH)
		return "has fewer than 32 bytes; \"openssl rand -hex 32\" makes a secret";
	return NULL;
}

static bool
is_blank(const char *text, size_t length)
{
	while (length > 0 && isspace((unsigned char) text[length - 1]))
		length--;
	return length == 0;
}

static void
read_secret_file(Secrets *secrets, const char *path)
{
	LineReader reader = {.fd = open(path, O_RDONLY | O_CLOEXEC), .max_length = MAX_SECRET_LENGTH};
	LineStatus status;

	if (reader.fd < 0)
		fatal("could not open the secret file \"%s\": %m", path);
	while ((status = read_line(&reader, true)) != LINE_END_OF_FILE)
	{
		const char *problem = reader.problem;

		if (status == LINE_READ && is_blank(reader.text, reader.length))
			continue;
		if (status == LINE_READ)
			problem = secret_line_problem(reader.text, reader.length);
		if (problem != NULL)
			fatal("line %lld of the secret file \"%s\" %s", (long long) reader.number, path, problem);
		if (secrets->count == MAX_SECRETS)
			fatal("the secret file \"%s\" has more than %d secrets", path, MAX_SECRETS);
		add_secret(secrets, reader.text, reader.length);
	}
	if (secrets->count == 0)
		fatal("the secret file \"%s\" is empty", path);
	free(reader.buffer);
	close(reader.fd);
}

Secrets *
secrets_load(const char *path)
{
	const char *variable = getenv(SECRET_VARIABLE);
	Secrets *secrets;

	if (path == NULL && (variable == NULL || variable[0] == '\0'))
		return NULL;
	if (path == NULL && strlen(variable) < MIN_SECRET_LENGTH)
		fatal(SECRET_VARIABLE " has fewer than %d bytes; \"openssl rand -hex 32\" makes a secret", MIN_SECRET_LENGTH);

	secrets = xcalloc(1, sizeof(*secrets));
	if (path != NULL)
		read_secret_file(secrets, path);
	else
		add_secret(secrets, variable, strlen(variable));
	return secrets;
}

void
secrets_free(Secrets *secrets)
{
	for (int i = 0; secrets != NULL && i < secrets->count; i++)
		cjose_jwk_release(secrets->keys[i]);
	free(secrets);
}

/* The claims as JSON text.  The patterns must be UTF-8. */
static char *
make_claims(const TextList patterns[ACCESS_KINDS], int64_t expires_at_s)
{
	json_t *streams = checked(json_object());
	json_t *claims = checked(json_pack("{s:I, s:o}", "exp", (json_int_t) expires_at_s, "streams", streams));
	char *text;

	for (Access access = 0; access < ACCESS_KINDS; access++)
	{
		json_t *list;

		if (patterns[access].count == 0)
			continue;
		list = checked(json_array());
		for (size_t i = 0; i < patterns[access].count; i++)
			json_array_append_new(list, checked(json_string(patterns[access].items[i])));
		json_object_set_new(streams, access_names[access], list);
	}
	text = checked(json_dumps(claims, JSON_COMPACT));
	json_decref(claims);
	return text;
}

char *
token_mint(const Secrets *secrets, const TextList patterns[ACCESS_KINDS], int64_t expires_at_s)
{
	json_t *header = checked(json_pack("{s:s, s:s}", "alg", "HS256", "typ", "JWT"));
	char *claims = make_claims(patterns, expires_at_s);
	cjose_err error;
	cjose_jws_t *signed_claims = cjose_jws_sign(secrets->keys[0], header, (uint8_t *) claims, strlen(claims), &error);
	const char *exported;
	char *text;

	if (signed_claims == NULL || !cjose_jws_export(signed_claims, &exported, &error))
		fatal("could not sign the token: %s", error.message);
	text = xstrdup(exported);
	cjose_jws_release(signed_claims);
	json_decref(header);
	free(claims);
	return text;
}

static Token *
refuse(const char **problem, const char *why)
{
	*problem = why;
	return NULL;
}

/* Integers are read as reals, so that a huge one in a claim of the application's does no harm. */
static json_t *
parse_json(const void *text, size_t length)
{
	return json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
}

/* Whether the "streams" claim is absent, or has lists of strings.  It may have other members. */
static bool
has_valid_lists(const json_t *streams)
{
	if (streams != NULL && !json_is_object(streams))
		return false;
	for (Access access = 0; access < ACCESS_KINDS; access++)
	{
		const json_t *list = json_object_get(streams, access_names[access]);

		/* Go, among others, writes an empty list as null. */
		if (list != NULL && !json_is_null(list) && !json_is_array(list))
			return false;
		for (size_t i = 0; i < json_array_size(list); i++)
			if (!json_is_string(json_array_get(list, i)))
				return false;
	}
	return true;
}

/* Write the records of struct Token.  A pattern has no zero byte, since the parser refuses those. */
static void
write_patterns(FILE *file, const json_t *streams)
{
	for (Access access = 0; access < ACCESS_KINDS; access++)
	{
		const json_t *list = json_object_get(streams, access_names[access]);

		for (size_t i = 0; i < json_array_size(list); i++)
		{
			const char *pattern = json_string_value(json_array_get(list, i));
			int length = (int) strlen(pattern);
			bool is_prefix = length > 0 && pattern[length - 1] == '*';

			fprintf(file, "%d%c%.*s%c", (int) access, is_prefix ? PREFIX_RECORD : NAME_RECORD, length - is_prefix, pattern, '\0');
		}
	}
}

static Token *
make_token(const json_t *streams, double expires_at_ms)
{
	char *patterns;
	size_t length;
	FILE *file = checked(open_memstream(&patterns, &length));
	Token *token;

	write_patterns(file, streams);
	patterns = checked(fclose(file) == 0 ? patterns : NULL);
	token = xmalloc(sizeof(Token) + length + 1);
	token->expires_at_ms = (int64_t) fmin(expires_at_ms, LAST_MOMENT_MS);
	memcpy(token->patterns, patterns, length + 1);
	free(patterns);
	return token;
}

static Token *
judge_claims(const json_t *claims, int64_t now_ms, const char **problem)
{
	const json_t *expiry = json_object_get(claims, "exp");
	const json_t *not_before = json_object_get(claims, "nbf");
	const json_t *streams = json_object_get(claims, "streams");
	double expires_at_ms = floor(json_number_value(expiry) * 1000);

	if (!json_is_object(claims))
		return refuse(problem, "the claims of the token are not a JSON object");
	if (!json_is_number(expiry))
		return refuse(problem, "the token needs a number as its exp claim");
	if (expires_at_ms <= (double) now_ms)
		return refuse(problem, "the token has expired");
	if (not_before != NULL && (!json_is_number(not_before) || json_number_value(not_before) * 1000 > (double) now_ms))
		return refuse(problem, "the token is not valid yet, by its nbf claim");
	if (!has_valid_lists(streams))
		return refuse(problem, "the streams claim of the token must be an object with lists of strings");
	return make_token(streams, expires_at_ms);
}

/* The part of token_verify() that follows the check of the signature. */
Token *
token_from_claims(const char *json, size_t length, int64_t now_ms, const char **problem)
{
	json_t *claims = parse_json(json, length);
	Token *token = judge_claims(claims, now_ms, problem);

	json_decref(claims);
	return token;
}

/* HS256's 32 bytes in base64url.  Debian 12's cjose reads past a shorter signature. */
#define SIGNATURE_LENGTH 43

/*
 * Whether the text is three parts of base64url, without padding.  cjose must see
 * nothing else: Debian 12's aborts over an "=" in the wrong place.
 */
static bool
has_jwt_shape(const char *text, size_t length)
{
	int dots = 0;

	for (size_t i = 0; i < length; i++)
	{
		if (text[i] == '.')
			dots++;
		else if (!isalnum((unsigned char) text[i]) && text[i] != '-' && text[i] != '_')
			return false;
	}
	return dots == 2;
}

/*
 * Why a token's header is unacceptable, or NULL.  This comes before cjose sees
 * the token, which would otherwise use whichever algorithm the header names.
 */
static const char *
header_problem(const char *text, size_t length)
{
	const char *dot = memchr(text, '.', length);
	const char *problem = NULL;
	const char *algorithm;
	uint8_t *decoded;
	size_t decoded_length;
	json_t *header;

	if (!has_jwt_shape(text, length) || !cjose_base64url_decode(text, dot - text, &decoded, &decoded_length, NULL))
		return "the token is not a JWT";
	header = parse_json(decoded, decoded_length);
	algorithm = json_string_value(json_object_get(header, "alg"));
	if (algorithm == NULL)
		problem = "the token is not a JWT";
	else if (strcmp(algorithm, "HS256") != 0)
		problem = "the token must be signed with HS256";
	else if (json_object_get(header, "crit") != NULL)
		problem = "the token needs an extension of JWT that is not supported";
	else if (length <= SIGNATURE_LENGTH || text[length - SIGNATURE_LENGTH - 1] != '.' ||
			 memchr(text + length - SIGNATURE_LENGTH, '.', SIGNATURE_LENGTH) != NULL)
		problem = "the signature of the token is cut short or too long";
	json_decref(header);
	free(decoded);
	return problem;
}

Token *
token_verify(const Secrets *secrets, const char *text, size_t length, int64_t now_ms, const char **problem)
{
	if ((*problem = header_problem(text, length)) != NULL)
		return NULL;

	for (int i = 0; i < secrets->count; i++)
	{
		cjose_jws_t *parsed = cjose_jws_import(text, length, NULL);
		uint8_t *claims;
		size_t claims_length;
		Token *token = NULL;
		bool is_signed;

		if (parsed == NULL)
			return refuse(problem, "the token is not a JWT");
		is_signed = cjose_jws_verify(parsed, secrets->keys[i], NULL) &&
					cjose_jws_get_plaintext(parsed, &claims, &claims_length, NULL);
		if (is_signed)
			token = token_from_claims((const char *) claims, claims_length, now_ms, problem);
		cjose_jws_release(parsed);
		if (is_signed)
			return token;
	}
	return refuse(problem, "the signature of the token is wrong");
}

void
token_free(Token *token)
{
	free(token);
}

int64_t
token_expires_at_ms(const Token *token)
{
	return token->expires_at_ms;
}

/* Whether a prefix pattern covers the text, or with "is_name" an exact name equals it. */
static bool
has_pattern_for(const Token *token, Access access, const char *text, size_t length, bool is_name)
{
	for (const char *record = token->patterns; *record != '\0';)
	{
		const char *pattern = record + RECORD_HEADER;
		size_t pattern_length = strlen(pattern);
		bool length_fits = record[1] == PREFIX_RECORD ? pattern_length <= length : is_name && pattern_length == length;

		if (record[0] == '0' + (int) access && length_fits && memcmp(pattern, text, pattern_length) == 0)
			return true;
		record = pattern + pattern_length + 1;
	}
	return false;
}

bool
token_allows_name(const Token *token, Access access, const char *name, size_t length)
{
	return has_pattern_for(token, access, name, length, true);
}

/* Whether the token allows every name, present and future, that starts with the prefix. */
bool
token_allows_prefix(const Token *token, Access access, const char *prefix, size_t length)
{
	return has_pattern_for(token, access, prefix, length, false);
}
