/* Stands in for the verbs port in a build without libibverbs' headers. */
#include "transport/ports/verbs.h"

int verbs_list(const struct verbs_options *options, struct verbs_device *list,
               struct reason *reason) {
  (void)options, (void)list;
  return reason_set(reason, "this build of MCCL has no verbs: install libibverbs' headers (on "
                            "Debian, libibverbs-dev) and build again with -DMCCL_WITH_VERBS=ON");
}

int verbs_open(const struct verbs_options *options, struct port **ports, int capacity,
               struct reason *reason) {
  (void)ports, (void)capacity;
  return verbs_list(options, NULL, reason);
}
