/* Repeatable random numbers for tests. */
#ifndef TESTS_SUPPORT_DRAW_H
#define TESTS_SUPPORT_DRAW_H

#include "mccl/sim/draw.h"

#endif
