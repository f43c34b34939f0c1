"""`nodules view`: the viewer."""

from __future__ import annotations

from argparse import Namespace

from custom_nets.errors import InputError
from nodule_tools.segment import load_segmenter
from nodule_viewer.library import Library
from nodule_viewer.server import serve
from nodule_viewer.workspace import Workspace


def run(args: Namespace) -> None:
    for path in args.scans:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    library = Library(args.out, [path.absolute() for path in args.scans])
    if not library.entries():
        raise InputError(f"{args.out} holds no results: name a scan, or run `nodules find` first")
    workspace = Workspace(library, load_segmenter(args), args.min_score)
    for key in list(library.given)[:1]:
        workspace.preload(key)
    serve(workspace, args.port, browser=not args.no_browser)
