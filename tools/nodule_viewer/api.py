"""The viewer's routes."""

from __future__ import annotations

import functools
import mimetypes
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from custom_nets.errors import InputError, find_user_error, one_line
from lungct.results.pages import render
from lungct.scans.checks import SeriesChoiceError
from lungct.tracking.comparison import Comparison
from lungct.tracking.course import Course, list_courses
from nodule_viewer import replies
from nodule_viewer.actions import Action
from nodule_viewer.editor import RefusedError
from nodule_viewer.workspace import MissingScanError, Workspace


def _json(content: Any, status: int = 200) -> Response:
    return Response(
        msgspec.json.encode(content, enc_hook=lambda number: number.item()), status, mimetype="application/json"
    )


def _body[T](kind: type[T]) -> T:
    try:
        return msgspec.json.decode(request.get_data(), type=kind)
    except msgspec.DecodeError as error:
        raise InputError(f"the request is not understood: {error}") from error


def _number(name: str, default: float = 0) -> float:
    return request.args.get(name, default, type=float)


def make_app(workspace: Workspace) -> Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say plain text, which no browser runs as a module.
    app = Flask(__name__)

    @app.errorhandler(Exception)
    def failed(error: Exception) -> Response | HTTPException:
        if isinstance(error, HTTPException):
            return error
        if (cause := find_user_error(error)) is None:
            app.logger.exception("A request failed")
            return _json({"error": f"an unexpected {type(error).__name__}: the terminal has its message"}, 500)
        return _json({"error": one_line(cause), "refused": isinstance(cause, RefusedError)}, 400)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/cohort")
    def cohort() -> Response:
        return _json(replies.cohort(workspace.library))

    _add_scan_routes(app, workspace)
    _add_course_routes(app, workspace)
    return app


def _add_scan_routes(app: Flask, workspace: Workspace) -> None:
    library = workspace.library

    @app.get("/api/scans/<key>")
    def open_scan(key: str) -> Response:
        entry = library.entry(key)
        try:
            return _json({"kind": "open", "name": entry.name, **workspace.session(key).planes.geometry()})
        except SeriesChoiceError as choice:
            return _json({"kind": "series", "name": entry.name, "options": list(choice.options.items())})
        except MissingScanError:
            assert entry.result
            return _json({"kind": "missing", "name": entry.name, **replies.findings(entry.result, None)})

    @app.post("/api/scans/<key>/series")
    def choose_series(key: str) -> Response:
        return _json(library.with_series(key, _body(str)) if key in library.given else abort(404))

    @app.post("/api/scans/<key>/place")
    def locate(key: str) -> Response:
        workspace.locate(key, Path(_body(str).strip().strip("'\"")).expanduser())
        return _json(None)

    @app.post("/api/scans/<key>/preload")
    def preload(key: str) -> Response:
        workspace.preload(key)
        return _json(None)

    @app.get("/api/scans/<key>/slices/<int:axis>/<int:index>")
    def slice_of(key: str, axis: int, index: int) -> Response:
        step = request.args.get("step", 1, type=int)
        pixels = workspace.session(key).planes.slice(axis, index, _number("slab"), step)
        return Response(pixels, mimetype="application/octet-stream")

    @app.get("/api/scans/<key>/state")
    def state(key: str) -> Response:
        return _json(replies.state(workspace, workspace.session(key)))

    @app.get("/api/scans/<key>/status")
    def status(key: str) -> Response:
        return _json(replies.status(workspace, workspace.session(key)))

    @app.post("/api/scans/<key>/actions")
    def act(key: str) -> Response:
        session = workspace.session(key)
        selected = session.act(_body(Action))  # type: ignore[arg-type]
        if session.folder:
            workspace.saver.schedule(session.folder, session.scan)
        return _json({**replies.state(workspace, session), "selected": selected})

    @app.post("/api/scans/<key>/files")
    def write_again(key: str) -> Response:
        if (session := workspace.session(key)).folder:
            workspace.saver.schedule(session.folder, session.scan)
        return _json(replies.status(workspace, session))

    @app.get("/api/scans/<key>/pictures/<int:value>.svg")
    def picture(key: str, value: int) -> Response:
        entry = next(one for one in library.entries() if one.key == key) if key in library.given else library.entry(key)
        findings = entry.result.findings if entry.result else ()
        shown = next((finding.picture for finding in findings if finding.value == value), None)
        return Response(render_template("picture.svg", p=shown), mimetype="image/svg+xml")


def _add_course_routes(app: Flask, workspace: Workspace) -> None:
    out = workspace.library.out

    @functools.lru_cache(4)
    def course_named(name: str) -> Course:
        return Course.load(out, name) if any(one.name == name for one in list_courses(out)) else abort(404)

    @app.get("/api/courses/<name>")
    def follow_up(name: str) -> Response:
        course_named.cache_clear()
        return _json(replies.follow_up(Comparison.load(out, course_named(name)), workspace.library))

    @app.get("/api/courses/<name>/plots/<int:number>.svg")
    def plot(name: str, number: int) -> Response:
        histories = Comparison.load(out, course_named(name)).histories[number:] or abort(404)
        return Response(render("plot.svg", plot=histories[0].plot), mimetype="image/svg+xml")

    @app.get("/api/courses/<name>/carry/<int:start>/<int:stop>")
    def carry(name: str, start: int, stop: int) -> Response:
        """From a voxel of one visit to the matched voxel of another."""
        course, library = course_named(name), workspace.library
        if max(start, stop) >= len(course.visits):
            abort(404)
        here, there = (workspace.session(library.key_of(out / course.visits[n].folder)).planes for n in (start, stop))
        point = here.grid.to_world(np.nan_to_num([_number(axis) for axis in "ijk"]))
        return _json(there.voxel(course.carried(point, start, stop)))
