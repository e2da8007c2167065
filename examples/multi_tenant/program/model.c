#include "program/model.h"

void model_destroy(struct model *model) { mcclMemFree(model->state); }

mcclResult_t model_serve(const struct model *model, struct tenant *tenant, int64_t arrival_ns,
                         int64_t deadline_ns) {
  double remaining_work = 0; /* a sum of whole numbers, so it is exact */
  for (int i = 0; i < model->count; i++) remaining_work += model->layers[i].work;

  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < model->count && result == mcclSuccess; i++) {
    const struct model_layer *next = &model->layers[i];
    struct layer layer = {.tiles = next->tiles,
                          .arrival_ns = arrival_ns,
                          .deadline_ns = deadline_ns,
                          .work = next->work,
                          .remaining_work = remaining_work,
                          .keep_engines = !model->comm,
                          .comm = model->comm};
    remaining_work -= next->work;
    result = tenant_launch(tenant, &layer);
    if (result == mcclSuccess && model->comm)
      result = error_from_mccl(mcclAllReduce(next->partial, next->partial, next->partial_count,
                                             mcclFloat32, mcclSum, model->comm, tenant->stream));
  }
  return result == mcclSuccess ? tenant_wait(tenant) : result;
}

void model_fill(float *values, size_t count, uint64_t seed, double scale) {
  for (size_t i = 0; i < count; i++) values[i] = (float)((2 * random_uniform(&seed) - 1) * scale);
}
