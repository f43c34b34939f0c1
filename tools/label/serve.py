"""Set up a MONAI Label app with the bundles, and serve it on this machine only."""

from __future__ import annotations

import argparse
import filecmp
import importlib
import shutil
import sys
from pathlib import Path

from monailabel.config import settings
from monailabel.main import Main

from nodule_tools.locations import BUNDLES, FINDER, bundle_dir


def set_up(app: Path) -> None:
    """Weights that the server has trained stay. The released ones are always there as `released.pt`."""
    for name in (*BUNDLES, FINDER):
        # Viewers offer a click tool only for a model with "deepgrow" in its name.
        source, copy = bundle_dir(name), app / "model" / (name if name == FINDER else f"{name}_deepgrow")
        shutil.copytree(source / "configs", copy / "configs", dirs_exist_ok=True)
        current, released = copy / "models" / "model.pt", copy / "models" / "released.pt"
        current.parent.mkdir(exist_ok=True)
        if not current.exists() or (released.exists() and filecmp.cmp(current, released, shallow=False)):
            shutil.copyfile(source / "models" / "model.pt", current)
        shutil.copyfile(source / "models" / "model.pt", released)
        for other in set(source.glob("models/*.pt")) - {source / "models" / "model.pt"}:
            shutil.copy(other, current.parent)
    for file in ("main.py", "right_handed.py"):
        shutil.copyfile(Path(__file__).with_name(file), app / file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, help="a folder of NIfTI or NRRD scans, where the labels are saved too")
    parser.add_argument("--app", type=Path, default="output/label_app", help="holds the models, logs and training")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    if not args.studies.is_dir():
        parser.error(f"{args.studies} is not a folder")
    set_up(args.app)
    # By default MONAI Label lets any web page that is open in a browser read the scans.
    settings.MONAI_LABEL_CORS_ORIGINS = [f"http://127.0.0.1:{args.port}"]
    # The import reads that setting, which would crash the training processes if it stayed.
    importlib.import_module("monailabel.app")
    settings.MONAI_LABEL_CORS_ORIGINS = []
    settings.MONAI_LABEL_SESSION_PATH = str(args.app.resolve() / "sessions")
    options = ["--app", str(args.app), "--studies", str(args.studies), "--host", "127.0.0.1", "--port", str(args.port)]
    sys.argv[1:] = ["start_server", *options]
    Main().run()


if __name__ == "__main__":
    main()
