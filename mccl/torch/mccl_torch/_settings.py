"""Reads the MCCL_* settings that this package needs. Checking them is left to libmccl."""

import os
import re

# libmccl ignores these blanks around a value, and these quotes if they come in pairs.
_IGNORED = " \t\r\n\u00a0\u200b\ufeff\"'\u201c\u201d\u2018\u2019"
_OFF = ("", "0", "false", "off", "no")


def _value(name: str) -> str:
    return os.environ.get(name, "").strip(_IGNORED)


def is_set(name: str) -> bool:
    return bool(_value(name))


def is_on(name: str) -> bool:
    """A value that is not valid counts as on, so that libmccl reports it when a group is made."""
    return _value(name).lower() not in _OFF


def port_range() -> tuple[int, int]:
    """Return the lowest and the highest port, whatever separates them, or zeros for any port."""
    numbers = re.findall(r"0x[0-9a-f]+|[0-9]+", _value("MCCL_PORT_RANGE").lower())
    low, high = [int(number, 16 if "x" in number else 10) for number in numbers] or (0, 0)
    return low, high
