/* mccl-sim, the program behind `mccl sim`. */
#include "mccl/cli/command.h"
#include "mccl/cli/sim/memory.h"
#include "mccl/cli/sim/run.h"

static int simulate(int argc, char **argv) {
  static struct flags flags;
  static struct setup setup;
  if (!flags_parse(&flags, argc, argv)) return EXIT_USAGE;
  if (flags.bench.help) {
    fputs(flags_usage, stdout);
    return EXIT_SUCCESS;
  }
  if (flags.bench.checks == NONE) flags.bench.checks = memory_suits_payloads(&flags);
  if (!setup_init(&setup, &flags) || !memory_fits(&flags, &setup)) return EXIT_USAGE;

  struct setup_text description = setup_describe(&flags);
  struct sim_trace trace = {0};
  struct report report = {0};
  bool passed = (!flags.trace_path ||
                 sim_trace_open(&trace, flags.trace_path, flags.ranks, description.text)) &&
                report_open(&report, &flags.bench, flags.ranks, description.text) &&
                run_job(&flags, &setup, &report, &trace);
  passed &= sim_trace_close(&trace);
  report_close(&report);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
  command_set_name("sim");
  return command_run(simulate, argc, argv);
}
