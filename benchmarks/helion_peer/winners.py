"""The best config that Helion has found for each row, with the effort that found it."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_tile._base.json_files import check_format

from .candidates import Candidate

FOLDER = Path(__file__).with_name("tuned")
_FORMAT = 1


@dataclass(frozen=True)
class Winner:
    spec: str
    config: dict[str, Any]
    helion: str  # The version. A config may mean something else to another.
    listed: int  # How many configs of the short list ran.
    list_seconds: float
    search_seconds: float = 0

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.spec, self.config)

    @property
    def effort(self) -> str:
        search = f", search {self.search_seconds:.0f} s" if self.search_seconds else ""
        return f"{self.listed} configs, {self.list_seconds:.0f} s{search}"

    def after_search(self, best: Candidate, seconds: float) -> "Winner":
        total = round(self.search_seconds + seconds, 1)
        return dataclasses.replace(self, spec=best.spec, config=best.config, search_seconds=total)


def read(path: Path) -> dict[str, Winner]:
    if not path.exists():
        return {}
    document = json.loads(path.read_text())
    check_format(document.get("format"), _FORMAT)
    return {row: Winner(**fields) for row, fields in document["rows"].items()}


def store(path: Path, row: str, winner: Winner) -> None:
    winners = sorted({**read(path), row: winner}.items())
    lines = [f" {json.dumps(row)}: {json.dumps(dataclasses.asdict(each))}" for row, each in winners]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"format": {_FORMAT}, "rows": {{\n' + ",\n".join(lines) + "\n}}\n")
