target_sources(mccl_objects PRIVATE
  box.c
  cpu.c
  reduce.c
  reduce_portable.c
  integer_average.c
  mx.c
  mx_portable.c
  types.c
)

# Only these files are built for newer CPUs, and cpu.c decides whether they may run.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(avx2_sources reduce_avx2.c mx_avx2.c)
  target_sources(mccl_objects PRIVATE ${avx2_sources} reduce_avx512.c)
  set_source_files_properties(${avx2_sources} TARGET_DIRECTORY mccl_objects
    PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(reduce_avx512.c TARGET_DIRECTORY mccl_objects
    PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mf16c")
endif()

# The templates are already unrolled, so a higher level would only slow the build. So would the
# sanitizers' checks of each inlined variable and pointer; their checks of each access remain.
set(template_options -O2)
if(MCCL_SANITIZE)
  set(template_options -O1 -g1 -fno-sanitize-address-use-after-scope
    -fno-sanitize=null,alignment,pointer-overflow,object-size,nonnull-attribute,bool)
endif()
set_property(SOURCE reduce_portable.c reduce_avx2.c reduce_avx512.c mx_portable.c mx_avx2.c
  TARGET_DIRECTORY mccl_objects APPEND PROPERTY COMPILE_OPTIONS ${template_options})
