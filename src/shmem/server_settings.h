/*
 * server_settings.h
 *	  The server's own time zone and locales, for sessions that have others.
 */
#ifndef STREAMS_SERVER_SETTINGS_H
#define STREAMS_SERVER_SETTINGS_H

#define NUM_SERVER_SETTINGS 4

extern const char *const server_setting_names[NUM_SERVER_SETTINGS];

extern Size server_settings_shmem_size(void);
extern void server_settings_shmem_attach(void *area, bool initialize);
extern void server_settings_publish(void);
extern char *server_settings_get(int number);

#endif /* STREAMS_SERVER_SETTINGS_H */
