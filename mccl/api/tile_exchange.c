/* The public calls that move boxes between ranks. */
#include <stdlib.h>
#include <string.h>

#include "mccl/api/collectives.h"
#include "mccl/api/tile.h"
#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/exec/buffer_codec.h"
#include "mccl/kernels/types.h"
#include "mccl/stream/group.h"

static mcclResult_t prepare_transfer(struct transfer *transfer, const mcclTile_t *tile,
                                     const int64_t *coordinates, mcclComm_t comm) {
  struct tensor tensor;
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess) result = check_rank("peer", transfer->peer, comm->ranks);
  if (result == mcclSuccess) result = tile_open(tile, coordinates, &tensor);
  if (result != mcclSuccess) return result;
  transfer->type = tensor.type;
  transfer->bytes = tensor.box_bytes;
  transfer->box = malloc(sizeof *transfer->box);
  if (!transfer->box) return error_no_memory();
  box_place(transfer->box, &tensor, coordinates, 0, 0);
  return mcclSuccess;
}

static mcclResult_t submit_transfer(const char *name, struct transfer transfer,
                                    const mcclTile_t *tile, const int64_t *coordinates,
                                    mcclComm_t comm, mcclStream_t stream) {
  struct operation operation = {.comm = comm, .is_transfer = true, .transfer = transfer};
  mcclResult_t result = prepare_transfer(&operation.transfer, tile, coordinates, comm);
  if (result != mcclSuccess) return group_refuse(error_in(name, result));
  return group_submit(&operation, stream);
}

mcclResult_t mcclTileSend(const mcclTile_t *tile, const int64_t *coordinates, int peer,
                          mcclComm_t comm, mcclStream_t stream) {
  struct transfer send = {.sends = true, .peer = peer};
  return submit_transfer(__func__, send, tile, coordinates, comm, stream);
}

mcclResult_t mcclTileRecv(const mcclTile_t *tile, const int64_t *coordinates, int peer,
                          mcclComm_t comm, mcclStream_t stream) {
  struct transfer receive = {.exact = true, .peer = peer};
  return submit_transfer(__func__, receive, tile, coordinates, comm, stream);
}

static mcclResult_t check_peers(const int *peers, int count, mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (count < 0 || count > comm->ranks)
    return error_raise(mcclInvalidArgument, "peerCount is %d, and must be from 0 to %d", count,
                       comm->ranks);
  if (!peers && count > 0) return refuse_null("peers");
  bool listed[MCCL_MAX_RANKS] = {false};
  for (int i = 0; i < count; i++) {
    result = check_rank("peer", peers[i], comm->ranks);
    if (result != mcclSuccess) return result;
    if (listed[peers[i]])
      return error_raise(mcclInvalidArgument, "peers lists rank %d twice", peers[i]);
    listed[peers[i]] = true;
  }
  return mcclSuccess;
}

mcclResult_t mcclTileMulticast(const mcclTile_t *tile, const int64_t *coordinates, const int *peers,
                               int peerCount, mcclComm_t comm, mcclStream_t stream) {
  struct tensor tensor;
  mcclResult_t result = check_peers(peers, peerCount, comm);
  if (result == mcclSuccess) result = tile_open(tile, coordinates, &tensor);
  if (result != mcclSuccess) return group_refuse(error_in(__func__, result));
  mcclGroupStart();
  for (int i = 0; i < peerCount && result == mcclSuccess; i++) {
    struct transfer send = {.sends = true, .peer = peers[i]};
    result = submit_transfer(__func__, send, tile, coordinates, comm, stream);
  }
  mcclResult_t launched = mcclGroupEnd();
  return result != mcclSuccess ? result : launched;
}

static size_t box_elements(const struct tensor *tensor) { return tensor->rows * tensor->box[0]; }

static mcclResult_t check_gather(const struct tensor *sent, const struct tensor *received,
                                 int dimension) {
  if (dimension < 0 || dimension >= received->dimensions)
    return error_raise(mcclInvalidArgument, "dimension is %d, but those of recvTile are 0 to %d",
                       dimension, received->dimensions - 1);
  if (sent->type == received->type && sent->box_bytes == received->box_bytes) return mcclSuccess;
  return error_raise(
      mcclInvalidArgument,
      "sendTile's box is %zu elements of %s, and recvTile's %zu of %s: make them agree",
      box_elements(sent), type_name(sent->type), box_elements(received), type_name(received->type));
}

/* To other ranks it is a plain all-gather. */
static mcclResult_t prepare_gather(struct operation *operation, const struct box_gather *boxes,
                                   mcclComm_t comm) {
  size_t count = box_elements(&boxes->tensor);
  struct collective_request request = {COLLECTIVE_ALL_GATHER, comm, boxes->tensor.type,
                                       .count = count};
  mcclResult_t result = collective_prepare(operation, &request);
  if (result != mcclSuccess) return result;
  struct call *call = &operation->call;
  call->input = (struct block_layout){.total = count, .stride = count};
  call->output = (struct block_layout){.total = count * (size_t)comm->ranks, .stride = count};
  call->codec = buffer_codec_boxes;
  call->boxes = malloc(sizeof *call->boxes);
  if (!call->boxes) return error_no_memory();
  *call->boxes = *boxes;
  call->boxes->own_block = comm->rank;
  struct box own;
  box_place(&own, &boxes->tensor, boxes->coordinates, boxes->dimension, comm->rank);
  call->boxes->in_place = box_equals(&own, &boxes->sent);
  return mcclSuccess;
}

mcclResult_t mcclTileAllGather(const mcclTile_t *sendTile, const int64_t *sendCoordinates,
                               const mcclTile_t *recvTile, const int64_t *recvCoordinates,
                               int dimension, mcclComm_t comm, mcclStream_t stream) {
  struct tensor sent;
  struct box_gather boxes = {.dimension = dimension};
  mcclResult_t result = tile_open(sendTile, sendCoordinates, &sent);
  if (result == mcclSuccess) result = tile_open(recvTile, recvCoordinates, &boxes.tensor);
  if (result == mcclSuccess) result = check_gather(&sent, &boxes.tensor, dimension);
  if (result != mcclSuccess) return group_refuse_on(comm, stream, error_in(__func__, result));
  box_place(&boxes.sent, &sent, sendCoordinates, 0, 0);
  memcpy(boxes.coordinates, recvCoordinates, (size_t)boxes.tensor.dimensions * sizeof(int64_t));
  struct operation operation;
  mcclResult_t checked = prepare_gather(&operation, &boxes, comm);
  if (checked == mcclSuccess && !operation.call.boxes->in_place &&
      box_overlaps_row(&sent, sendCoordinates, &boxes.tensor, recvCoordinates, dimension,
                       comm->ranks))
    checked = error_raise(mcclInvalidArgument,
                          "the box that rank %d sends overlaps those that it receives: keep it "
                          "apart, or send the one at recvCoordinates + rank * box[%d]",
                          comm->rank, dimension);
  return collective_submit(&operation, checked, stream);
}
