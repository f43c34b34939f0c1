"""Writing files so that an interruption never leaves half of one."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from custom_nets.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path to write to, which becomes `path` only if the block finishes."""
    path = Path(path)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if partial.exists():
            partial.unlink()


def move_in(staging: Path, folder: Path, names: Sequence[str]) -> None:
    """Give `folder` the named files of `staging`, in order, and remove those that `staging` lacks. All, or none."""
    done: list[str] = []
    backup = staging / ".replaced"
    try:
        for name in names:
            target = folder / name
            if target.exists():
                (backup / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(target, backup / name)
            _move_or_remove(staging / name, target)
            done.append(name)
    except BaseException as error:
        for undone in reversed(done):
            _move_or_remove(backup / undone, folder / undone)
        if not isinstance(error, OSError):
            raise
        hint = ". If another program has it open, close it" if isinstance(error, PermissionError) else ""
        raise InputError(f"cannot replace {target}: {error.strerror or error}{hint}. Nothing was changed") from error


def _move_or_remove(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
    else:
        target.unlink(missing_ok=True)


def file_digest(path: Path) -> str:
    """Tells files apart by their content. It is empty if there is no file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def unused_path(pattern: Path) -> Path:
    """`pattern` with the lowest number, in place of the `{}` in its name, at which there is nothing."""
    return next(path for n in itertools.count(1) if not (path := pattern.with_name(pattern.name.format(n))).exists())


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: PathLike, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
