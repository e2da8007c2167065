target_sources(mccl_objects PRIVATE guard.c interfaces.c reason.c)
include(ports/verbs.cmake)
target_sources(mccl_objects PRIVATE
  network.c network_peer.c network_ports.c network_progress.c
  ports/udp.c ports/udp_address.c ports/udp_intake.c
  reliable/admission.c reliable/card.c reliable/congestion.c reliable/connection.c
  reliable/flights.c reliable/grant.c
  reliable/inbox.c reliable/keyring.c reliable/message.c reliable/outbox.c reliable/packet.c
  reliable/path.c reliable/probing.c reliable/receipts.c reliable/receive.c reliable/routes.c
  reliable/sizing.c reliable/transmit.c)
add_subdirectory(shm)
