target_sources(mccl_objects PRIVATE aead.c handshake.c keys.c provider_ipsec_mb.c provider_openssl.c)

# Only the header is needed to build; the library is looked for at run time.
option(MCCL_WITH_IPSEC_MB "Use intel-ipsec-mb for AES-GCM where it is installed" ON)
if(MCCL_WITH_IPSEC_MB AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  include(CheckSymbolExists)
  # Release 1.3 brought this name.
  unset(MCCL_IPSEC_MB_FOUND CACHE)
  check_symbol_exists(IMB_CPUFLAGS_SSE intel-ipsec-mb.h MCCL_IPSEC_MB_FOUND)
  if(MCCL_IPSEC_MB_FOUND)
    target_compile_definitions(mccl_objects PRIVATE MCCL_HAVE_IPSEC_MB)
  endif()
endif()
