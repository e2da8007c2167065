# All but the slow tests again, under AddressSanitizer and UndefinedBehaviorSanitizer.
need build optional test
build sanitize -DMCCL_SANITIZE=address,undefined -DCMAKE_C_FLAGS_RELEASE=-O1
# These jobs have more ranks than cores, and would seldom choose zero-copy by themselves.
export MCCL_SHM_COPY_MODE=zero_copy
run_ctest sanitize --label-exclude 'guest|slow'
