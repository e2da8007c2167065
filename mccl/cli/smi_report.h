/* What `mccl smi` prints. The rows must be sorted by communicator. Printing modifies
 * their strings. */
#ifndef MCCL_CLI_SMI_REPORT_H
#define MCCL_CLI_SMI_REPORT_H

#include <mccl_status.h>
#include <stdbool.h>

struct smi_row {
  mcclStatus_t status; /* Its own pointer to the paths is not valid. */
  mcclPathStatus_t paths[MCCL_STATUS_PATHS];
  double calls_per_s, payload_per_s, sent_per_s, received_per_s;
};

/* Prints a line for each network path, each after `indent` spaces. */
void smi_print_paths(const mcclPathStatus_t *paths, int count, int indent);
void smi_print_table(struct smi_row *rows, size_t count, bool with_calls);
void smi_print_json(struct smi_row *rows, size_t count);

#endif
