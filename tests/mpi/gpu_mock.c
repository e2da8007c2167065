/* Preloaded, this makes the MPI claim support for GPUs. Under another file name it stands for a GPU
 * runtime. */
#ifdef CLAIMS_SUPPORT
int MPIX_Query_cuda_support(void) { return 1; }
#else
int cudaDriverGetVersion(int *version) { return *version = 0; }
#endif
