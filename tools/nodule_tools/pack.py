"""`nodules pack`: release zips that carry their own `custom_nets` and `lungct`."""

from __future__ import annotations

import hashlib
import zipfile
from argparse import Namespace
from pathlib import Path

import custom_nets
import lungct
from custom_nets.errors import InputError
from lungct.files import atomic_path, read_json, write_text
from nodule_tools.loaded import LoadedBundle
from nodule_tools.locations import BUNDLES, FINDER, bundle_dir
from nodule_tools.own_bundle import make_bundle

BUNDLE_FILES = ("LICENSE", "configs/*", "docs/*", "models/*.pt")
CODE_FILES = ("**/*.py", "results/templates/*")


def pack(root: Path, out: Path) -> Path:
    """The same files always give the same bytes: no dates, no owners and no compressor's choices."""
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
    name = metadata["name"]
    path = out / f"{name}_v{metadata['version']}.zip"
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for inner, content in sorted(contents.items()):
            entry = zipfile.ZipInfo(f"{name}/{inner}")
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content)
    return path


def run(args: Namespace) -> None:
    if bool(args.run) != bool(args.name):
        raise InputError("a bundle of your own needs both its run's folder and --name")
    if args.run:
        roots = [make_bundle(args.run, args.name, args.bundle_version, args.out, args.model)]
        print(f"To use it: --{'finder' if LoadedBundle(roots[0], {}).finds else 'model'} {roots[0]}")
    else:
        roots = [bundle_dir(name) for name in (*BUNDLES, FINDER)]
    paths = [pack(root, args.out) for root in roots]
    zips = sorted(args.out.glob("*_v*.zip"))
    write_text(
        args.out / "SHA256SUMS", "".join(f"{hashlib.sha256(p.read_bytes()).hexdigest()}  {p.name}\n" for p in zips)
    )
    print(*paths, args.out / "SHA256SUMS", sep="\n")
