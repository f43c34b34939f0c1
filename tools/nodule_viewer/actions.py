"""The actions that the page sends. Points are voxel indices of `Planes`."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from custom_nets.prompts.prompt import Point, Prompt
from lungct.results.finding import Decision
from lungct.results.scan_result import ScanResult
from nodule_viewer import editor
from nodule_viewer.editor import Edited, Editor
from nodule_viewer.planes import Planes

Axis = Literal[0, 1, 2]


class _Action(Struct, tag=str.lower, tag_field="action", kw_only=True):
    pass


class _Click(_Action, kw_only=True):
    voxel: Point
    axis: Axis = 2
    slab: float = 0


class Outline(_Click):
    insist: bool = False

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return edit.outline(result, Prompt(planes.point(self.voxel, self.axis, self.slab)), self.insist)


class Box(_Click):
    corner: Point
    insist: bool = False

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        corners = planes.point(self.voxel), planes.point(self.corner)
        return edit.outline(result, editor.box_prompt(*corners, planes.grid.affine_lps[:3, :3], self.axis), self.insist)


class Correct(_Click):
    id: str
    include: bool

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return edit.correct(result, self.id, planes.point(self.voxel, self.axis, self.slab), self.include)


class Brush(_Action):
    id: str
    path: Annotated[list[Point], Meta(min_length=1, max_length=2000)]
    axis: Axis
    radius: Annotated[float, Meta(ge=0, le=20)]
    erase: bool

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return edit.brush(result, self.id, planes.stroke(self.path, self.axis, self.radius), self.erase)


class Match(_Action):
    id: str
    track: Annotated[str, Meta(min_length=1)]
    voxel: Point | None = None
    insist: bool = False

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return edit.match(result, self.track, self.id, self.voxel and planes.point(self.voxel), self.insist)


class Rename(_Action):
    id: str
    name: str

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return editor.rename(result, self.id, self.name)


class Decide(_Action):
    id: str
    decision: Decision

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return editor.decide(result, self.id, self.decision)


class Delete(_Action):
    id: str

    def apply(self, result: ScanResult, edit: Editor, planes: Planes) -> Edited:
        return editor.delete(result, self.id)


class Find(_Action):
    pass


class Undo(_Action):
    pass


class Redo(_Action):
    pass


Action = Outline | Box | Correct | Brush | Match | Rename | Decide | Delete | Find | Undo | Redo
