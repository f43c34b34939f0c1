"""Keeping the viewer to the one person who started it."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING

from werkzeug import Request, Response
from werkzeug.utils import redirect

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

#: Any port, since a tunnel may end on another.
LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Serves an application under a secret path. A cookie would also be sent to every other server on the machine.

    Attributes:
        ticket: a path that leads to the secret one once. Other users can read the command line that opens a browser.
    """

    def __init__(self, application: WSGIApplication) -> None:
        self.application, self.secret, self.ticket = application, secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request, host = Request(environ), environ.get("HTTP_HOST", "")
        first, slash, rest = environ.get("PATH_INFO", "").removeprefix("/").partition("/")
        if not LOOPBACK.fullmatch(host) or request.origin not in (None, f"http://{host}"):
            response = Response("This viewer answers only its own page, on this machine.\n", 403)
        elif secrets.compare_digest(first.encode(), self.ticket.encode()):
            self.ticket, response = secrets.token_urlsafe(24), redirect(f"/{self.secret}/")
        elif not secrets.compare_digest(first.encode(), self.secret.encode()):
            response = Response("Open the whole address that `nodules view` printed.\n", 403)
        elif not slash:
            response = redirect(f"/{self.secret}/")
        else:
            inner = {**environ, "SCRIPT_NAME": f"/{first}", "PATH_INFO": f"/{rest}"}
            response = Response.from_app(self.application, inner)
        response.headers.update(HEADERS)
        return response(environ, start_response)
