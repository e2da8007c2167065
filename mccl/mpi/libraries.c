#include "mccl/mpi/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum family { FAMILY_MPICH, FAMILY_OPEN_MPI, FAMILY_STANDARD_ABI };
static const char *const family_names[] = {"the MPICH family", "Open MPI",
                                           "the MPI standard's ABI"};

#if defined(MPI_ABI_VERSION)
static const enum family BUILT_FOR = FAMILY_STANDARD_ABI;
#elif defined(OPEN_MPI)
static const enum family BUILT_FOR = FAMILY_OPEN_MPI;
#else
static const enum family BUILT_FOR = FAMILY_MPICH;
#endif

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static const struct link_map *first_library(void) {
  struct link_map *first = NULL;
  void *program = dlopen(NULL, RTLD_LAZY);
  dlinfo(program, RTLD_DI_LINKMAP, &first);
  dlclose(program);
  return first;
}

static bool has_name(const char *path, const char *prefix) {
  return strncmp(basename(path), prefix, strlen(prefix)) == 0;
}

static void require_family(enum family used, const char *evidence) {
  if (used == BUILT_FOR) return;
  fprintf(stderr,
          "mccl: libmccl_mpi.so was built for %s, but this program uses %s (%s). Build MCCL in a "
          "new folder with -DMPI_C_COMPILER set to the mpicc of the program's MPI, or take the "
          "layer out of LD_PRELOAD.\n",
          family_names[BUILT_FOR], family_names[used], evidence);
  exit(EXIT_FAILURE);
}

static void require_same_mpi_in(void *library) {
  void *init = dlsym(library, "PMPI_Init");
  Dl_info found;
  if (!init || !dladdr(init, &found)) return;
  require_family(has_name(found.dli_fname, "libmpi_abi.") ? FAMILY_STANDARD_ABI
                 : dlsym(library, "ompi_mpi_init")        ? FAMILY_OPEN_MPI
                                                          : FAMILY_MPICH,
                 found.dli_fname);
}

/* The layer brings its own MPI into the process, and Python loads the program's outside the global
 * scope, so each library has to be asked. */
void libraries_require_same_mpi(void) {
  for (const struct link_map *map = first_library(); map; map = map->l_next) {
    void *library = *map->l_name ? dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library) continue;
    require_same_mpi_in(library);
    dlclose(library);
  }
}

/* Open MPI's Fortran binding never calls MPI_Init. This opens no library, because that
 * would run its constructors before their turn. */
__attribute__((constructor)) static void require_same_mpi_when_loaded(void) {
  if (BUILT_FOR != FAMILY_MPICH) return;
  void *init = dlsym(RTLD_DEFAULT, "ompi_mpi_init");
  Dl_info found;
  if (init && dladdr(init, &found)) require_family(FAMILY_OPEN_MPI, found.dli_fname);
}

void libraries_require_same_launcher(void) {
  if (BUILT_FOR == FAMILY_STANDARD_ABI) return;
  bool is_mpich = BUILT_FOR == FAMILY_MPICH;
  /* Hydra sets the second variable. Slurm sets PMI_SIZE as well, and can start either family. */
  const char *ranks = getenv(is_mpich ? "OMPI_COMM_WORLD_SIZE" : "MPI_LOCALNRANKS");
  if (!is_mpich && ranks && getenv("PMI_SIZE")) ranks = getenv("PMI_SIZE");
  if (ranks && strtol(ranks, NULL, 10) > 1)
    require_family(is_mpich ? FAMILY_OPEN_MPI : FAMILY_MPICH, "judging by its launcher");
}

bool libraries_mpi_supports_gpus(void) {
  static const char *const queries[] = {"MPIX_Query_cuda_support", "MPIX_Query_rocm_support",
                                        "MPIX_Query_hip_support", "MPIX_Query_ze_support"};
  /* Cray's, Intel's and Ohio State's MPIs use GPUs when these variables tell them to. */
  static const char *const switches[] = {"MPICH_GPU_SUPPORT_ENABLED", "I_MPI_OFFLOAD",
                                         "MV2_USE_CUDA", "MV2_USE_ROCM", "MVP_ENABLE_GPU"};
  for (size_t i = 0; i < LENGTH(queries); i++) {
    int (*query)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, queries[i]);
    if (query && query() == 1) return true;
  }
  for (size_t i = 0; i < LENGTH(switches); i++) {
    const char *value = getenv(switches[i]);
    if (value && *value && strcmp(value, "0") != 0) return true;
  }
  return false;
}

bool libraries_have_gpu_runtime(void) {
  static const char *const runtimes[] = {"libcuda.", "libcudart", "libamdhip", "libhsa-runtime",
                                         "libze_loader"};
  for (const struct link_map *map = first_library(); map; map = map->l_next)
    for (size_t i = 0; i < LENGTH(runtimes); i++)
      if (has_name(map->l_name, runtimes[i])) return true;
  return false;
}
