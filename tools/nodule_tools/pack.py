"""`nodules pack`: release zips that carry their own `custom_nets` and `lungct`."""

from __future__ import annotations

import hashlib
import zipfile
from argparse import Namespace
from pathlib import Path

import custom_nets
import lungct
from lungct.files import atomic_path, read_json, write_text
from nodule_tools.loaded import LoadedBundle
from nodule_tools.locations import BUNDLES, FINDER, bundle_dir

BUNDLE_FILES = ("LICENSE", "configs/*", "docs/*", "models/*.pt")
CODE_FILES = ("**/*.py", "results/templates/*")


def pack(name: str, out: Path) -> Path:
    """The same files always give the same bytes: no dates, no owners and no compressor's choices."""
    root = bundle_dir(name)
    # Weights that are missing or do not fit are not released.
    LoadedBundle(root, {"device": "cpu"}).get("network", "inferer")
    files = {file.relative_to(root).as_posix(): file for pattern in BUNDLE_FILES for file in root.glob(pattern)}
    for code in (Path(package.__path__[0]) for package in (custom_nets, lungct)):
        files |= {
            file.relative_to(code.parent).as_posix(): file for pattern in CODE_FILES for file in code.glob(pattern)
        }
    metadata = read_json(root / "configs" / "metadata.json")
    packages = {"torch": metadata["pytorch_version"], "monai": metadata["monai_version"]}
    packages |= metadata["required_packages_version"]
    contents = {inner: file.read_bytes() for inner, file in files.items()}
    contents["requirements.txt"] = "".join(f"{package}=={version}\n" for package, version in packages.items()).encode()
    path = out / f"{name}_v{metadata['version']}.zip"
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for inner, content in sorted(contents.items()):
            entry = zipfile.ZipInfo(f"{name}/{inner}")
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content)
    return path


def run(args: Namespace) -> None:
    paths = [pack(name, args.out) for name in (*BUNDLES, FINDER)]
    sums = "".join(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in paths)
    write_text(args.out / "SHA256SUMS", sums)
    print(*paths, args.out / "SHA256SUMS", sep="\n")
