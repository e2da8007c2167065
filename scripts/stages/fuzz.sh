# A short run of each fuzzer, from a fixed seed, under AddressSanitizer and UndefinedBehaviorSanitizer.
# FUZZ_SECONDS makes it a search instead: that long for each, from a new seed and the inputs kept so far.
need build test clang fuzz
configure fuzz -DCMAKE_C_COMPILER=clang -DMCCL_SANITIZE=fuzzer-no-link,address,undefined \
  -DCMAKE_C_FLAGS_RELEASE=-O1 -DMCCL_WITH_IPSEC_MB=OFF -DMCCL_WITH_VERBS=OFF
build_targets fuzz fuzzers

# fuzz NAME RUNS
fuzz() {
  local corpus=$work/fuzz/corpus/$1 extent=(-seed=1 -runs="$2")
  if [[ ${FUZZ_SECONDS:-} ]]; then extent=(-max_total_time="$FUZZ_SECONDS"); else rm -rf "$corpus"; fi
  mkdir -p "$corpus"
  quietly with_fixed_addresses "$work/fuzz/bin/$1_fuzzer" "${extent[@]}" -timeout=60 -verbosity=0 \
    -artifact_prefix="$work/fuzz/$1-" --seeds="$corpus" "$corpus"
}

check "packet fuzzer" fuzz packet 5000
check "network address fuzzer" fuzz net_address 20000
check "TCP stream fuzzer" fuzz tcp_stream 10000
check "bootstrap fuzzer" fuzz bootstrap 50000
check "unique id fuzzer" fuzz unique_id 100000
check "settings fuzzer" fuzz settings 10000
