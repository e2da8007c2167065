# The OCP MX formats, bit for bit against the Python package gfloat.
need build optional test venv
configure release
build_targets release mccl
pip_environment "$work/gfloat" tests/gfloat/requirements.txt
check gfloat "$work/gfloat/bin/python" tests/gfloat/ocp_formats_test.py "$work/release/lib/libmccl.so"
