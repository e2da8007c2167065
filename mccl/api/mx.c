/* The functions of mccl_mx.h that involve no communicator. */
#include "mccl/api/mx.h"

#include "mccl/base/arguments.h"
#include "mccl/kernels/mx.h"
#include "mccl/kernels/types.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static mcclResult_t check_format(mcclMxFormat_t format) {
  if (mx_format_find(format)) return mcclSuccess;
  return error_raise(mcclInvalidArgument, "%d is not an MX format: pass a value of mcclMxFormat_t",
                     (int)format);
}

mcclResult_t mx_check(mcclMxFormat_t format, mcclDataType_t type) {
  if (type == mcclFloat32 || type == mcclBfloat16) return check_format(format);
  return error_raise(mcclInvalidArgument, "the type is %s, but MX formats take float32 or bfloat16",
                     type_name(type));
}

static mcclResult_t get_info(mcclMxFormat_t format, mcclMxInfo_t *info) {
  if (!info || info->size < BYTES_THROUGH(mcclMxInfo_t, errorBound))
    return error_raise(mcclInvalidArgument,
                       "info must point to a struct set to MCCL_MX_INFO_INITIALIZER");
  const struct mx_format *found = mx_format_find(format);
  if (!found) return check_format(format);
  mcclMxInfo_t own = {sizeof own, found->name, found->block_elements, found->block_bytes,
                      found->error_bound};
  sized_struct_fill(info, &own, sizeof own);
  return mcclSuccess;
}

mcclResult_t mcclMxGetInfo(mcclMxFormat_t format, mcclMxInfo_t *info) {
  return error_in(__func__, get_info(format, info));
}

static mcclResult_t format_from_name(const char *name, mcclMxFormat_t *format) {
  if (!name || !format) return refuse_null(name ? "format" : "name");
  char known[ERROR_TEXT_BYTES] = "";
  for (mcclMxFormat_t each = mcclMx9; mx_format_find(each); each++) {
    if (strcasecmp(name, mx_format_find(each)->name) == 0) {
      *format = each;
      return mcclSuccess;
    }
    size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
             mx_format_find(each)->name);
  }
  return error_raise(mcclInvalidArgument, "\"%.40s\" is not an MX format: choose from %s", name,
                     known);
}

mcclResult_t mcclMxFormatFromName(const char *name, mcclMxFormat_t *format) {
  return error_in(__func__, format_from_name(name, format));
}

mcclResult_t mcclMxEncodedBytes(size_t count, mcclMxFormat_t format, size_t *bytes) {
  if (!bytes) return error_in(__func__, refuse_null("bytes"));
  mcclResult_t result = check_format(format);
  if (result == mcclSuccess) result = check_count(count, sizeof(float), 1);
  if (result == mcclSuccess) *bytes = mx_encoded_bytes(format, count);
  return error_in(__func__, result);
}

static mcclResult_t check_buffers(const void *values, const void *encoded, size_t count,
                                  mcclDataType_t type, mcclMxFormat_t format) {
  mcclResult_t result = mx_check(format, type);
  if (result == mcclSuccess) result = check_count(count, sizeof(float), 1);
  if (result != mcclSuccess || count == 0) return result;
  if (!values || !encoded) return refuse_null(values ? "encoded" : "values");
  if (ranges_overlap(values, count * type_bytes(type), encoded, mx_encoded_bytes(format, count)))
    return error_raise(mcclInvalidArgument, "values and encoded overlap: use separate buffers");
  return mcclSuccess;
}

mcclResult_t mcclMxQuantize(const void *values, void *encoded, size_t count,
                            mcclDataType_t datatype, mcclMxFormat_t format) {
  mcclResult_t result = check_buffers(values, encoded, count, datatype, format);
  if (result == mcclSuccess) mx_encode(format, datatype, encoded, values, count);
  return error_in(__func__, result);
}

mcclResult_t mcclMxDequantize(const void *encoded, void *values, size_t count,
                              mcclDataType_t datatype, mcclMxFormat_t format) {
  mcclResult_t result = check_buffers(values, encoded, count, datatype, format);
  if (result == mcclSuccess) mx_decode(format, datatype, values, encoded, count);
  return error_in(__func__, result);
}
