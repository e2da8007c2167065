/* What a simulation would need of this host, found before it starts. */
#ifndef MCCL_CLI_SIM_MEMORY_H
#define MCCL_CLI_SIM_MEMORY_H

#include "mccl/cli/sim/setup.h"

/* Whether the job is small enough to carry and check its payloads without being asked to. */
bool memory_suits_payloads(const struct flags *flags);

/* Whether the job fits in this host's memory. If not, it prints an error with the limit. */
bool memory_fits(const struct flags *flags, const struct setup *setup);

#endif
