#include "transport/shm/zero_copy.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "crypto/keys.h"

enum { BUFFER_ALIGNMENT = 64 };

void lender_init(struct lender *lender, uint64_t *token) {
  lender->token_address = keys_random(token, sizeof *token) ? token : NULL;
  lender->token = *token;
  lender->pid = getpid();
}

static bool read_from(const struct lender *lender, void *to, const void *from, size_t bytes) {
  struct iovec local = {to, bytes};
  struct iovec remote = {(void *)from, bytes};
  return process_vm_readv(lender->pid, &local, 1, &remote, 1, 0) == (ssize_t)bytes;
}

static bool recognise(struct borrower *borrower) {
  const struct lender *lender = borrower->lender;
  uint64_t token;
  if (!borrower->recognised)
    borrower->recognised =
        read_from(lender, &token, lender->token_address, sizeof token) && token == lender->token;
  return borrower->recognised;
}

const void *borrower_read(struct borrower *borrower, const struct loan *loan, size_t bytes,
                          void *destination) {
  if (loan->place.descriptor >= 0) {
    const void *mapped = arena_view_at(&borrower->view, borrower->lender->pid, loan->place, bytes);
    if (mapped) return mapped;
  }
  if (!recognise(borrower)) return NULL;
  if (!destination && !borrower->buffer)
    borrower->buffer = aligned_alloc(BUFFER_ALIGNMENT, borrower->buffer_bytes);
  if (!destination) destination = borrower->buffer;
  bool read = destination && read_from(borrower->lender, destination, loan->address, bytes);
  return read ? destination : NULL;
}

void borrower_close(struct borrower *borrower) {
  arena_view_close(&borrower->view);
  free(borrower->buffer);
}
