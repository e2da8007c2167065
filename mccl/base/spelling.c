#include "mccl/base/spelling.h"

#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

/* Not tolower, whose answer depends on the host program's locale. */
static int lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool same(char a, char b) { return lower(a) == lower(b); }

size_t spelling_distance(const char *text, size_t length, const char *word) {
  size_t word_length = strlen(word);
  if (length > SPELLING_MAX_LENGTH || word_length > SPELLING_MAX_LENGTH) return SPELLING_MAX_LENGTH;

  /* edits[i][j] is the distance between the first i letters of the text and j of the word. */
  size_t edits[SPELLING_MAX_LENGTH + 1][SPELLING_MAX_LENGTH + 1] = {{0}};
  for (size_t i = 0; i <= length; i++) edits[i][0] = i;
  for (size_t j = 0; j <= word_length; j++) edits[0][j] = j;
  for (size_t i = 1; i <= length; i++) {
    for (size_t j = 1; j <= word_length; j++) {
      size_t best = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
      best = MIN(best, edits[i - 1][j - 1] + !same(text[i - 1], word[j - 1]));
      if (i > 1 && j > 1 && same(text[i - 1], word[j - 2]) && same(text[i - 2], word[j - 1]))
        best = MIN(best, edits[i - 2][j - 2] + 1);
      edits[i][j] = best;
    }
  }
  return edits[length][word_length];
}
