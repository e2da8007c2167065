/* Finds the struct in which a member is embedded. */
#ifndef MCCL_BASE_CONTAINER_OF_H
#define MCCL_BASE_CONTAINER_OF_H

#include <stddef.h>

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#endif
