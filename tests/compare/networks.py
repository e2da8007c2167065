"""The start of a command that runs the rest in a private network."""

import os
from pathlib import Path

from comparison import Comparison

HOSTS = Path(__file__).resolve().parents[2] / "scripts/hosts"


def on_loopback(comparison: Comparison) -> list[str]:
    steps = [f"ip link set lo up mtu {comparison.mtu}"]
    if comparison.loss_percent is not None:  # offloads off, or a drop would take a whole batch
        drop = f"numgen random mod 10000 lt {round(comparison.loss_percent * 100)} drop"
        steps += [
            "ethtool -K lo tso off tx-udp-segmentation off >/dev/null",
            "nft add table inet loss",
            "nft add chain inet loss in '{ type filter hook input priority 0; }'",
            f"nft add rule inet loss in {drop}",
        ]
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *as_root, "sh", "-c", " && ".join([*steps, 'exec "$@"']), "sh"]


def on_far_hosts(comparison: Comparison) -> list[str]:
    """The rest runs once on each host."""
    flags = (
        f"-n {comparison.ranks} -m {comparison.mtu} -b -r {comparison.mbit} "
        f"-d {comparison.round_trip_ms} -j {comparison.jitter_ms} -l {comparison.loss_percent or 0}"
    )
    return [str(HOSTS), *flags.split()]
