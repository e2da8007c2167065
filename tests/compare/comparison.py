"""One comparison, its results, and the JSON in which they are kept."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

FORMAT = 1  # in which the list of comparisons has the key "races"


@dataclass
class Comparison:
    op: str
    ranks: int
    link: str  # "shm" or "udp"; the peers then use TCP
    mtu: int
    loss_percent: float | None
    cipher: str
    torch: bool
    sizes: list[int]
    machine: str
    microseconds: dict[str, list[float]] = field(default_factory=dict)  # by library and size
    busy: int = 0  # processes that compute beside the ranks
    round_trip_ms: float = 0  # between far hosts, which alone have the next two
    mbit: int = 0
    jitter_ms: float = 0

    @property
    def far(self) -> bool:
        return self.round_trip_ms > 0

    def peers(self) -> list[str]:
        return [name for name in self.microseconds if name != "MCCL"]

    def best_peer(self) -> list[float]:
        times = (self.microseconds[name] for name in self.peers())
        return [min(at_size) for at_size in zip(*times, strict=True)]

    def speedups(self) -> list[float]:
        pairs = zip(self.best_peer(), self.microseconds["MCCL"], strict=True)
        return [theirs / ours for theirs, ours in pairs]

    def shares_of_rate(self, name: str) -> list[float]:
        """Counts the fewest bytes that a rank has to send."""
        sent = (self.ranks - 1) / self.ranks * (2 if self.op == "all_reduce" else 1)
        pairs = zip(self.sizes, self.microseconds[name], strict=True)
        return [size * sent * 8 / time / self.mbit for size, time in pairs]

    def title(self) -> str:
        parts = [self.op, f"{self.ranks} ranks"]
        parts += ["shared memory" if self.link == "shm" else "encrypted UDP"]
        if self.far:
            parts += [f"{self.mbit} Mb/s", f"{self.round_trip_ms:g} ms round trip"]
        elif self.link == "udp":
            parts += [f"MTU {self.mtu}"]
        parts += [f"{self.jitter_ms:g} ms jitter"] if self.jitter_ms else []
        parts += [f"{self.loss_percent:g}% loss"] if self.loss_percent else []
        parts += [f"beside {self.busy} busy processes"] if self.busy else []
        parts += [self.cipher] if self.link == "udp" and self.cipher != "auto" else []
        return ", ".join(parts + ["PyTorch"] * self.torch)

    def summary(self) -> str:
        *others, peer = self.peers()
        if others:
            peer = f"the best of {', '.join(others)} and {peer}"
        peer += " on plaintext TCP" if self.link == "udp" else ""
        return f"{statistics.geometric_mean(self.speedups()):.2f}x the speed of {peer}"


def size_name(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def time_name(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 99.5 else f"{microseconds:#.3g}"


def save(comparisons: list[Comparison], path: Path) -> None:
    path.write_text(
        json.dumps({"format": FORMAT, "races": [asdict(r) for r in comparisons]}) + "\n"
    )


def load(path: Path) -> list[Comparison]:
    try:
        document = json.loads(path.read_text())
        if document["format"] == FORMAT:
            return [Comparison(**comparison) for comparison in document["races"]]
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(f"{path} is not a file of format {FORMAT} from --json")
