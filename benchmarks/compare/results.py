"""One machine's results, as a JSON file that is complete after every row."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_tile import exc
from torch_tile._base.json_files import check_format

OURS = "torch-tile"
_FORMAT = 1

# Of a row: "run", and "error" or else "sides", "flops", "bytes" and "costs". A side has "error", or
# else "seconds" and "effort". `Growth.measure` gives the fields of a row of the scaling check.
Record = dict[str, Any]
Records = dict[str, Record | None]  # None stands for a row that has not been measured.


@dataclass
class Results:
    machine: str
    device: str
    # By the time of its start: "facts", "copy_bandwidth" and "ceilings".
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    parts: dict[str, Records] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Results":
        try:
            document = {**json.loads(path.read_text())}
            check_format(document.pop("format", None), _FORMAT)
            return cls(**document)
        except (TypeError, ValueError, exc.InvalidConfig) as error:
            raise ValueError(f"{path} holds no results of the comparison. {error}") from None

    def write(self, path: Path) -> None:
        draft = path.with_suffix(".partial")
        draft.write_text(json.dumps({"format": _FORMAT, **dataclasses.asdict(self)}, indent=1))
        draft.replace(path)

    def expect(self, part: str, rows: list[str]) -> None:
        self.parts[part] = {row: self.parts.get(part, {}).get(row) for row in rows}

    def merge(self, other: "Results") -> None:
        """A row is replaced whole, since only the times of one run can be compared."""
        if other.machine != self.machine:
            raise ValueError(f"Results of {other.machine} cannot join those of {self.machine}.")
        self.runs |= other.runs
        for part, records in other.parts.items():
            mine = self.parts.setdefault(part, {})
            for row, record in records.items():
                versions = filter(None, [record, mine.get(row)])
                mine[row] = max(versions, key=lambda each: each["run"], default=None)

    def used_runs(self) -> list[dict[str, Any]]:
        used = {each["run"] for part in self.parts.values() for each in part.values() if each}
        return [self.runs[key] for key in sorted(used)]


def best_peer(record: Record) -> tuple[str, float] | None:
    """Its name, and its time over ours."""
    times = {name: x["seconds"] for name, x in record.get("sides", {}).items() if "seconds" in x}
    ours = times.pop(OURS, None)
    if ours is None or not times:
        return None
    best = min(times, key=times.__getitem__)
    return best, times[best] / ours
