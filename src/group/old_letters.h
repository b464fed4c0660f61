/*
 * old_letters.h
 *	  Recording the dead letters that 0.2.0 has written.
 */
#ifndef STREAMS_OLD_LETTERS_H
#define STREAMS_OLD_LETTERS_H

extern void old_letters_record(bool wait);

#endif /* STREAMS_OLD_LETTERS_H */
