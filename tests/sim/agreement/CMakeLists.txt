add_executable(agreement_simulator main.c network.c program.c)
target_link_libraries(agreement_simulator PRIVATE mccl_internal)
add_test(NAME sim_agreement COMMAND agreement_simulator 0 600)
set_tests_properties(sim_agreement PROPERTIES TIMEOUT 300)
