/*
 * client_encoding.h
 *	  Whether a text can be sent to the client.
 */
#ifndef STREAMS_CLIENT_ENCODING_H
#define STREAMS_CLIENT_ENCODING_H

typedef struct ClientEncoding
{
	bool restricts; /* some texts of this database cannot be sent */
	Oid conversion; /* the function that converts them, or none if they are only verified */
} ClientEncoding;

extern ClientEncoding client_encoding_of_result(void);
extern bool client_encoding_holds(const ClientEncoding *encoding, const char *string, int length);

#endif /* STREAMS_CLIENT_ENCODING_H */
