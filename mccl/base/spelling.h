/* How far one word is from another, for suggesting what a user meant. Any thread may call. */
#ifndef MCCL_BASE_SPELLING_H
#define MCCL_BASE_SPELLING_H

#include <stddef.h>

enum { SPELLING_MAX_LENGTH = 32 };

/* How many letters must be added, dropped, changed or swapped with a neighbour to turn the first
 * `length` bytes of `text` into `word`, whatever their case. SPELLING_MAX_LENGTH if either is
 * longer than that. */
size_t spelling_distance(const char *text, size_t length, const char *word);

#endif
