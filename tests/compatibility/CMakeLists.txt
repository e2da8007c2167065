# The program of release 0.1 is compiled twice: against that release's headers, and against today's.
file(GLOB sources CONFIGURE_DEPENDS release_0_1/program/*.c)
foreach(program release_0_1_program release_0_1_program_rebuilt)
  add_executable(${program} ${sources})
  target_link_libraries(${program} PRIVATE mccl)
endforeach()
# As system headers they are left alone by the linters, but would come after today's. So the program
# gets no include path from the library.
set_target_properties(release_0_1_program PROPERTIES LINK_LIBRARIES $<TARGET_LINKER_FILE:mccl>)
add_dependencies(release_0_1_program mccl)
target_include_directories(release_0_1_program SYSTEM PRIVATE release_0_1/include)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME compatibility_release_0_1
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/release_0_1_test.py
    $<TARGET_FILE:mccl_cli> $<TARGET_FILE:release_0_1_program>
    $<TARGET_FILE:release_0_1_program_rebuilt>)
set_tests_properties(compatibility_release_0_1 PROPERTIES LABELS "compatibility;slow" TIMEOUT 300)
