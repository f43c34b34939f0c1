"""A bundle's inference config, whose parts are built when they are first asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from custom_nets.errors import find_user_error
from lungct.bundle import check_flags
from lungct.files import file_digest, read_json
from lungct.results.identity import digest


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a user's fault as itself, not wrapped in MONAI's errors."""
    try:
        yield
    except RuntimeError as error:
        raise find_user_error(error) or error from None


class LoadedBundle:
    def __init__(self, root: Path, overrides: Mapping[str, Any]) -> None:
        self.root, self.overrides, path = root, overrides, root / "configs" / "inference.json"
        check_flags([f"--{name}" for name in overrides], [path])
        self.config = read_json(path)
        self.parser, self._parsing = ConfigParser(self.config), threading.Lock()
        self.parser.update({"bundle_root": str(root), **overrides})

    @property
    def finds(self) -> bool:
        return "finder" in self.config

    @cached_property
    def settings_id(self) -> str:
        """Changes with the config, the overrides and the bundle's own weights."""
        settings = sorted(item for item in self.overrides.items() if item[0] != "weights")
        return digest(self.config, settings, [*map(file_digest, sorted(self.root.glob("models/*.pt")))])

    def get(self, *ids: str) -> list[Any]:
        with self._parsing, plain_errors():
            return [self.parser.get_parsed_content(name) for name in ids]
