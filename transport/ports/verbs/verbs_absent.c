/* Stands in for the verbs port in a build without libibverbs' headers. */
#include "transport/ports/verbs/verbs.h"

int verbs_list(const struct verbs_options *options, struct verbs_device *list,
               struct error_text *reason) {
  (void)options, (void)list;
  return error_text_set(reason,
                        "this build of MCCL has no verbs: install libibverbs' headers (on "
                        "Debian, libibverbs-dev) and build again with -DMCCL_WITH_VERBS=ON");
}

int verbs_open(const struct verbs_options *options, struct port **ports, int capacity,
               struct error_text *reason) {
  (void)ports, (void)capacity;
  return verbs_list(options, NULL, reason);
}
