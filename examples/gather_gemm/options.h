/* The command line. */
#ifndef GATHER_GEMM_OPTIONS_H
#define GATHER_GEMM_OPTIONS_H

#include <mccl_mx.h>
#include <stdbool.h>

enum { MAX_ROUNDS = 100 };

enum activation { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_GELU, ACTIVATION_SILU };

struct options {
  int m, k, n;
  int rounds;
  mcclMxFormat_t wire; /* 0 for plain float32 */
  mcclMxInfo_t wire_info;
  enum activation activation;
  const char *activation_name;
  bool json;
};

/* Exits after --help, or with status 2 after a message. */
struct options options_parse(int argc, char **argv);

#endif
