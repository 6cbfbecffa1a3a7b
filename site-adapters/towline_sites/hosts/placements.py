"""Remember which host has which allocation, for the times when that host cannot say so itself."""

import json
import os
from dataclasses import astuple, dataclass
from pathlib import Path

from towline_sites.adapter import SiteError


@dataclass(frozen=True)
class Placement:
    host: str
    over_by: float  # Unix seconds


class Placements:
    """In one file, so that a broker's restart loses none."""

    def __init__(self, folder: Path) -> None:
        self._path = folder.absolute() / "placements.json"

    def all(self) -> dict[str, Placement]:
        try:
            return {tag: Placement(*fields) for tag, fields in json.loads(self._path.read_text()).items()}
        except (FileNotFoundError, ValueError):
            return {}
        except OSError as error:
            raise SiteError(f"cannot read {self._path}: {error.strerror}", fix="Check that disk.") from None

    def put(self, tag: str, placement: Placement) -> None:
        self._save(self.all() | {tag: placement})

    def remove(self, tag: str) -> None:
        placements = self.all()
        if placements.pop(tag, None):
            self._save(placements)

    def _save(self, placements: dict[str, Placement]) -> None:
        draft = self._path.with_suffix(".new")
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with draft.open("w") as file:
                json.dump({tag: astuple(placement) for tag, placement in placements.items()}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            raise SiteError(f"cannot write {self._path}: {error.strerror}", fix="Check that disk.") from None
