target_sources(mccl_objects PRIVATE aead.c handshake.c key_exchange.c keys.c
  provider_ipsec_mb.c provider_openssl.c x86_features.c)

if(has_ipsec_mb)
  target_compile_definitions(mccl_objects PRIVATE MCCL_HAVE_IPSEC_MB)
endif()
if(fetched_ipsec_mb)
  set_property(SOURCE provider_ipsec_mb.c TARGET_DIRECTORY mccl_objects
    APPEND PROPERTY COMPILE_OPTIONS -isystem${fetched_ipsec_mb}/include)
endif()
