/* A unique id is refused with an error, or else is the one encoding of what was read from it. */
#include <arpa/inet.h>
#include <string.h>

#include "mccl/base/error.h"
#include "mccl/bootstrap/unique_id.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  mcclUniqueId bytes = {{0}}, again;
  memcpy(&bytes, input, size < sizeof bytes ? size : sizeof bytes);
  struct unique_id id;
  mcclResult_t result = unique_id_parse(&id, &bytes);
  if (result != mcclSuccess) {
    HOLDS(result == mcclInvalidArgument && strstr(error_message(), "unique id"));
    return 0;
  }
  HOLDS(id.endpoint.count <= ENDPOINT_MAX_ADDRESSES);
  struct endpoint_text place = endpoint_format(&id.endpoint);
  HOLDS(memchr(place.text, '\0', sizeof place.text));
  unique_id_encode(&id, &again);
  HOLDS(memcmp(&bytes, &again, sizeof bytes) == 0);
  return 0;
}

void fuzz_make_seeds(void) {
  struct unique_id id = {.secret = {{1, 2, 3}}, .endpoint.port = 47001};
  for (int count = 0; count <= ENDPOINT_MAX_ADDRESSES; count++) {
    mcclUniqueId bytes;
    unique_id_encode(&id, &bytes);
    fuzz_save_seed(&bytes, sizeof bytes);
    union address address = {.v6 = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xfd, count}}};
    if (count == 0) address = (union address){.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}}};
    endpoint_add(&id.endpoint, &address);
  }
}
