# The tests labelled `threads`, under ThreadSanitizer.
need build test
build threads -DMCCL_SANITIZE=thread -DCMAKE_C_FLAGS_RELEASE=-O1
run_ctest threads --label-regex threads
