# Each NAME_test.py runs the built command as a user would.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  add_test(NAME cli_${name} COMMAND Python3::Interpreter -B ${script})
  set_tests_properties(cli_${name} PROPERTIES LABELS cli TIMEOUT 600 SKIP_RETURN_CODE 77
    ENVIRONMENT "BUILD_DIR=${PROJECT_BINARY_DIR};MCCL_SOCKET_IFNAME=lo")
endforeach()
# Its hundreds of ranks would starve another test.
set_tests_properties(cli_scale_test PROPERTIES RUN_SERIAL ON)

add_library(faulty_all_reduce MODULE faulty_all_reduce.c)
target_include_directories(faulty_all_reduce PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(faulty_all_reduce PRIVATE ${CMAKE_DL_LIBS})

add_library(faulty_dequantize MODULE faulty_dequantize.c)
target_include_directories(faulty_dequantize PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_executable(waiting_job waiting_job.c)
target_link_libraries(waiting_job PRIVATE mccl)
