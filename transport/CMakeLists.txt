# From the bottom up: a folder includes only those before it. scripts/check_layers.py enforces that.
add_subdirectory(os)
add_subdirectory(shm)
add_subdirectory(ports)
add_subdirectory(reliable)
add_subdirectory(net)
