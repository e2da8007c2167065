#include "transport/ports/tcp/tcp_preface.h"

#include <endian.h>
#include <string.h>

enum { FIELDS_BYTES = 16, TAG_BYTES = TCP_PREFACE_BYTES - FIELDS_BYTES };

/* The wire's layout, in little-endian order. The receiver follows the part that is sent. */
struct preface_fields {
  uint8_t mark, stripe, sender_port, receiver_port;
  uint32_t sender, serial;
  uint16_t listening_port, zero;
  uint32_t receiver;
};

_Static_assert(offsetof(struct preface_fields, receiver) == FIELDS_BYTES, "there is no padding");

static bool make_tag(uint8_t tag[TAG_BYTES], const struct secret *secret,
                     const struct preface_fields *fields) {
  return keys_expand(tag, TAG_BYTES, secret, "mccl stream preface", fields, sizeof *fields);
}

bool tcp_preface_encode(const struct tcp_preface *preface, const struct secret *secret,
                        uint8_t bytes[TCP_PREFACE_BYTES]) {
  struct preface_fields fields = {.mark = TCP_PREFACE_MARK,
                                  .stripe = preface->stripe,
                                  .sender_port = preface->sender_port,
                                  .receiver_port = preface->receiver_port,
                                  .sender = htole32(preface->sender),
                                  .serial = htole32(preface->serial),
                                  .listening_port = htole16(preface->listening_port),
                                  .receiver = htole32(preface->receiver)};
  memcpy(bytes, &fields, FIELDS_BYTES);
  return make_tag(bytes + FIELDS_BYTES, secret, &fields);
}

bool tcp_preface_decode(struct tcp_preface *preface, const struct secret *secret, uint32_t receiver,
                        const uint8_t bytes[TCP_PREFACE_BYTES]) {
  struct preface_fields fields = {.receiver = htole32(receiver)};
  memcpy(&fields, bytes, FIELDS_BYTES);
  uint8_t tag[TAG_BYTES];
  if (!make_tag(tag, secret, &fields) || !keys_equal(tag, bytes + FIELDS_BYTES, TAG_BYTES))
    return false;
  *preface = (struct tcp_preface){.sender = le32toh(fields.sender),
                                  .receiver = receiver,
                                  .sender_port = fields.sender_port,
                                  .receiver_port = fields.receiver_port,
                                  .stripe = fields.stripe,
                                  .listening_port = le16toh(fields.listening_port),
                                  .serial = le32toh(fields.serial)};
  return true;
}

unsigned tcp_preface_stripe(const uint8_t bytes[TCP_PREFACE_BYTES]) {
  return bytes[offsetof(struct preface_fields, stripe)];
}
