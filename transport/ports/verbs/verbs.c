#include "transport/ports/verbs/verbs.h"

#include "transport/ports/verbs/verbs_port.h"

static void explain_no_match(const struct verbs_rails *rails, const char *filter,
                             struct error_text *reason) {
  error_text_set(reason, "MCCL_IB_HCA=%.100s matches no device: name one of", filter);
  for (int i = 0; i < rails->count; i++) {
    struct error_text so_far = *reason;
    error_text_set(reason, "%s%s %s", so_far.text, i ? "," : "", rails->rail[i].about.name);
  }
}

int verbs_open(const struct verbs_options *options, struct port **ports, int capacity,
               struct error_text *reason) {
  if (options->policy.disabled) return error_text_set(reason, "MCCL_IB_DISABLE is set");
  struct verbs_rails *rails = verbs_find_rails(options, reason);
  if (!rails) return 0;
  int count = 0, selected = 0;
  for (int i = 0; i < rails->count && count < capacity; i++) {
    const struct verbs_rail *rail = &rails->rail[i];
    if (!rail->about.selected) continue;
    /* The failure of a usable device is more informative than another device being down, so it
     * overwrites this reason. */
    if (selected++ == 0) *reason = rail->about.summary;
    struct port *port = rail->about.usable ? verbs_port_open(rail, reason) : NULL;
    if (port) ports[count++] = port;
  }
  if (!selected) explain_no_match(rails, options->devices, reason);
  verbs_free_rails(rails);
  return count;
}
