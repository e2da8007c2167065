# Finds intel-ipsec-mb, and fetches a faster release if the system's is old or missing. Only the
# header is needed to build; the library is looked for at run time.
# Sets has_ipsec_mb, and fetched_ipsec_mb to the folder of a copy that is to be installed.
option(MCCL_WITH_IPSEC_MB "Use intel-ipsec-mb for AES-GCM where it is present" ON)
option(MCCL_FETCH_IPSEC_MB "On Debian, download intel-ipsec-mb 2.0 if the system's is older"
  ${PROJECT_IS_TOP_LEVEL})
set(MCCL_IPSEC_MB_DIR ${PROJECT_BINARY_DIR}/ipsec-mb CACHE PATH
  "Where scripts/fetch-ipsec-mb has put, or is to put, intel-ipsec-mb")
set(has_ipsec_mb FALSE)
set(fetched_ipsec_mb "")
if(NOT MCCL_WITH_IPSEC_MB OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

include(CheckCSourceCompiles)
# The answer is not cached, so that a package installed since the last run is found.
function(system_has_ipsec_mb result major minor)
  set(CMAKE_REQUIRED_QUIET TRUE)
  check_c_source_compiles("#include <intel-ipsec-mb.h>
    _Static_assert(IMB_VERSION_NUM >= IMB_VERSION(${major}, ${minor}, 0), \"too old\");
    int main(void) { return 0; }" mccl_compiles)
  set(${result} "${mccl_compiles}" PARENT_SCOPE)
  unset(mccl_compiles CACHE)
endfunction()

system_has_ipsec_mb(has_ipsec_mb 1 3)
system_has_ipsec_mb(system_is_fast 1 5) # which brought VAES without AVX-512
set(header ${MCCL_IPSEC_MB_DIR}/include/intel-ipsec-mb.h)
if(NOT system_is_fast AND NOT EXISTS ${header} AND MCCL_FETCH_IPSEC_MB
    AND NOT FETCHCONTENT_FULLY_DISCONNECTED)
  message(STATUS "Downloading intel-ipsec-mb 2.0 (-DMCCL_FETCH_IPSEC_MB=OFF prevents it)")
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/fetch-ipsec-mb ${MCCL_IPSEC_MB_DIR}
    RESULT_VARIABLE failed ERROR_VARIABLE reason ERROR_STRIP_TRAILING_WHITESPACE)
  if(failed)
    message(STATUS "Going on without it, so encryption may be slower. ${reason}")
    message(STATUS "To try again, configure with -DMCCL_FETCH_IPSEC_MB=ON")
    set_property(CACHE MCCL_FETCH_IPSEC_MB PROPERTY VALUE OFF)
  endif()
endif()

if(EXISTS ${header})
  set(has_ipsec_mb TRUE)
  set(fetched_ipsec_mb ${MCCL_IPSEC_MB_DIR})
  list(APPEND CMAKE_BUILD_RPATH ${fetched_ipsec_mb}/lib)
endif()
