"""check_neon.py FILE...: fails unless the Arm code of the reductions and MX codecs is vectorised.

A compiler splits a vector operation into lanes where it finds no instruction for it. The results
stay right, so only the disassembly shows it.
"""

import re
import subprocess
import sys

FUNCTION = re.compile(r"<([\w.]+)>:\n((?:.+\n)+)")
KINDS = [r"(sum|prod|min|max|avg|bit_and|bit_or|bit_xor)_body_", "encode_Mx", "decode_Mx"]
WITHOUT_INSTRUCTION = "prod_body_Int64"

VECTOR = re.compile(r"\t(?!mov)\w+\tv\d+\.\d+[bhsd],")
ONE_LANE = re.compile(r"\.[bhsd]\[\d+\]|\tfmov\t[wxsd]\d+, [wxsd]")
SCALAR_FLOAT = re.compile(r"\tf(add|sub|mul|div|cmp|cvt)\w*\t[hsd]\d")
# Some moves of one lane remain, for such things as a block's scale and the ends of a word.
VECTORS_FOR_EACH_LANE_MOVE = 6


def fault(code: str) -> str | None:
    vectors, lanes = len(VECTOR.findall(code)), len(ONE_LANE.findall(code))
    if SCALAR_FLOAT.search(code):
        return "it has scalar floating-point arithmetic"
    if vectors < max(4, lanes * VECTORS_FOR_EACH_LANE_MOVE):
        return f"it has {vectors} vector instructions, and {lanes} that move one lane"
    return None


def main() -> int:
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", *sys.argv[1:]]
    functions = FUNCTION.findall(subprocess.check_output(command, text=True))
    faults = []
    for kind in KINDS:
        found = [(name, code) for name, code in functions if re.match(kind, name)]
        print(f"{len(found)} functions match {kind}")
        faults += [] if found else [f"no function matches {kind}"]
        for name, code in found:
            if name != WITHOUT_INSTRUCTION and (reason := fault(code)):
                faults.append(f"{name}: {reason}")
    for line in faults:
        print(line, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
