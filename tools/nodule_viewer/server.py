"""Running the viewer until it is stopped."""

from __future__ import annotations

import getpass
import logging
import os
import signal
import socket
import sys
import threading
import webbrowser

from waitress.server import create_server

from custom_nets.errors import InputError
from nodule_viewer.api import make_app
from nodule_viewer.guard import Guard
from nodule_viewer.workspace import Workspace


def _open_browser(address: str, port: int) -> None:
    # Without a display, Python would start a text browser in this terminal.
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
    if not (has_screen and webbrowser.open(address)):
        print(
            "No browser could be opened. If this is a remote machine, run this on your own, and open the address there:"
            f"\n  ssh -N -L {port}:127.0.0.1:{port} {getpass.getuser()}@{socket.gethostname()}",
            file=sys.stderr,
        )


def serve(workspace: Workspace, port: int, browser: bool) -> None:
    guard = Guard(make_app(workspace))
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        # A larger reply would pass through a temporary file, and a slice is a patient's.
        server = create_server(
            guard, host="127.0.0.1", port=port, threads=8, max_request_body_size=2**21, outbuf_overflow=2**28
        )
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}. Choose another --port") from error
    port = int(server.effective_port)
    print(f"http://127.0.0.1:{port}/{guard.secret}/", flush=True)
    print("Every change is saved as it is made. Press Ctrl+C to stop.", file=sys.stderr)
    if browser:
        ticket = f"http://127.0.0.1:{port}/{guard.ticket}"
        threading.Thread(target=_open_browser, args=(ticket, port), daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        server.run()
    finally:
        workspace.close()
