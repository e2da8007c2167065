# Every test, in an optimised build with all optional libraries.
need build optional test launchers
build release
run_ctest release --label-exclude guest
