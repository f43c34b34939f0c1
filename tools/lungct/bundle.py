"""What a bundle checks before it runs."""

from __future__ import annotations

import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from types import TracebackType

import monai.bundle

import custom_nets
from custom_nets.errors import InputError, print_user_error
from lungct.cores import share_cores
from lungct.files import PathLike, read_json


def find_root(bundle_root: str) -> Path:
    """`bundle_root` if it is set, or else the bundle whose config is being run."""
    # A config is not told where it is. But the workflow that is reading it knows, and MONAI Deploy puts it on the path.
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    running = [str(one.config_root_path.parent) for one in callers if isinstance(one, monai.bundle.ConfigWorkflow)]
    for folder in [bundle_root] if bundle_root else [*running, *sys.path[1:], sys.path[0]]:
        if Path(folder, "configs", "metadata.json").is_file():
            return Path(folder).resolve()
    raise InputError(f"there is no bundle at {bundle_root!r}: set bundle_root to the folder with configs/ and models/")


def require_version(version: str) -> None:
    """Refuse to run a bundle on a `custom_nets` that it was not made for."""
    needed, found = ([int(part) for part in text.split(".")] for text in (version, custom_nets.__version__))
    if found[:2] != needed[:2] or found < needed:
        raise InputError(
            f"this bundle needs custom_nets {version}, but Python loaded {custom_nets.__version__} from "
            f"{Path(custom_nets.__file__).parent}: upgrade the older one, or run each bundle in its own process"
        )


@dataclass(frozen=True)
class Model:
    """Which bundle and which weights gave a result."""

    name: str
    version: str
    weights_sha256: str

    def __str__(self) -> str:
        return f"{self.name} {self.version} (weights {self.weights_sha256:.12})"


@dataclass(frozen=True)
class FinderRun:
    """Which finder searched a scan, and the lowest score that it reported."""

    model: Model
    min_score: float


def describe_model(root: Path, weights: PathLike, name: str = "") -> Model:
    """`name` is for weights that the bundle carries from another."""
    metadata = read_json(root / "configs" / "metadata.json")
    if not Path(weights).is_file():
        raise InputError(f"the weights {weights} do not exist")
    return Model(name or metadata["name"], metadata["version"], hashlib.sha256(Path(weights).read_bytes()).hexdigest())


def _from_command_line() -> bool:
    return getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "") == "monai.bundle.__main__"


def _print_briefly(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    if not print_user_error(error):
        sys.__excepthook__(kind, error, frames)


def check_flags(arguments: Sequence[str], config_files: Sequence[Path]) -> None:
    """Refuse an override that no config has, which MONAI would silently ignore."""
    known = {*inspect.signature(monai.bundle.run).parameters, "tracking_uri", "experiment_name", "run_name", "_meta_"}
    for file in config_files:
        known |= {key.lstrip("+").replace("::", "#").split("#")[0] for key in read_json(file)}
    for argument in arguments:
        name = argument.removeprefix("--").split("=")[0].replace("::", "#").split("#")[0].replace("-", "_")
        if argument.startswith("--") and name and name not in known:
            hint = "".join(f"; did you mean --{match}?" for match in get_close_matches(name, known, n=1))
            raise InputError(f"this config has no setting --{name}{hint}")


def check_paths(arguments: Sequence[str]) -> None:
    """Refuse a path that MONAI's command would read as a number or a list, and so turn into another path."""
    import fire  # That command runs on it. MONAI Deploy does not have it.

    given = set()
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        flag, equals, text = word.partition("=")
        if not re.fullmatch(r"--([\w-]*(dir|weights|root)|image|prompts)", flag):
            continue
        if flag in given:
            raise InputError(f"{flag} is given twice, and only the last would be used")
        given.add(flag)
        text = text if equals else following
        read = fire.parser.DefaultParseValue(text)
        points = flag == "--prompts" and isinstance(read, list | tuple) and not any(isinstance(p, str) for p in read)
        if (str(read) != text or read is None) and not points and not text.startswith(("'", '"')):
            raise InputError(f"{flag} {text} would be read as {read!r}: put it in two pairs of quotes, \"'{text}'\"")


def start(version: str) -> None:
    """The first step of every `run`. On the command line, it also turns a user's fault into one line."""
    if _from_command_line():
        sys.excepthook = _print_briefly
        check_paths(sys.argv[1:])
        pieces = [piece.strip("[]()'\" ") for argument in sys.argv for piece in argument.split("=")[-1].split(",")]
        files = [Path(piece) for piece in pieces if piece.endswith(".json") and Path(piece).is_file()]
        configs = [file for file in files if isinstance(read_json(file), dict)]
        if any("run" in read_json(file) for file in configs):
            check_flags(sys.argv[1:], configs)
    require_version(version)
    share_cores()
