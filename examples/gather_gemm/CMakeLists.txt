add_executable(gather_gemm main.c options.c problem.c report.c)
target_link_libraries(gather_gemm PRIVATE mccl PkgConfig::OPENBLAS m)
