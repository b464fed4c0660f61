/*
 * capture_settings.h
 *	  The settings under which captured values are printed.
 */
#ifndef STREAMS_CAPTURE_SETTINGS_H
#define STREAMS_CAPTURE_SETTINGS_H

/* In place of a GUC nest level: no setting had to be changed. */
#define SETTINGS_UNCHANGED 0

extern int capture_settings_pin_formats(void);
extern int capture_settings_fix_search_path(void);
extern void capture_settings_restore(int level);

#endif /* STREAMS_CAPTURE_SETTINGS_H */
