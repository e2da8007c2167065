# The unit tests, built by clang and without the optional libraries.
need build test clang
build clang -DCMAKE_C_COMPILER=clang -DMCCL_WITH_IPSEC_MB=OFF -DMCCL_WITH_VERBS=OFF
run_ctest clang --label-regex unit --label-exclude 'guest|slow'
