# Programs that need the devices of scripts/rxe-guest. `scripts/test guest` runs them there.
add_custom_target(guest_tests)
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(guest_${name} ${source} guest.c)
  target_link_libraries(guest_${name} PRIVATE test_support mccl_internal)
  add_dependencies(guest_tests guest_${name})
endforeach()
