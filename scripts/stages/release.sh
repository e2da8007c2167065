# Every test, in an optimised build with all optional libraries.
need build optional test
if can_install launchers; then need launchers; fi
build release
run_ctest release --label-exclude 'guest|torchrun'
