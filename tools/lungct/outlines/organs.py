"""Telling organs from nodules, by a structure's name and by what the scan shows inside it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from custom_nets.scan import Scan
from lungct.outlines.structure import Shape, Structure

Kind = Literal["lesion", "unknown", "doubtful", "organ"]


def _words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(alternatives.split())})\b")


LESION = _words(
    r"\w*nodul\w* nod \w*tumou?r\w* tumeur lesions? mass(es)? i?gtv\w* neoplasms? cancer \w*carcinoma metasta\w* mets? "
    r"ggo ggn n?sclc \w*herd"
)
ORGAN = _words(
    r"([lr]|left|right|both|total|whole)?lung(s|[lr]|en?|left|right)? lobes? poumons? pulmon(es)? polmon[ei] "
    r"heart herz coeur corazon cuore atri(um|al) ventricle myocardium pericardium aorta arter(y|ies) veins? vena "
    r"vessels? trachea carina bronch(us|i|ial) airways? o?esophagus o?eso (spinal)?cord spinal spine canal myelon "
    r"vertebrae? ribs? sternum clavic(le|ula) scapula humerus bones? liver spleen kidneys? stomach pancreas bowel "
    r"colon adrenal thyroid breasts? muscles? \w*plex(us)? diaphragm mediastinum chest.?wall body external skin "
    r"couch\w* table bolus support effusion"
)
#: A tumour with a margin, and a lymph node.
DOUBTFUL = _words(r"[pci]tv\w* lymph\w*")
#: An organ with the tumour taken out, such as "Lungs-GTV" or "Heart minus PTV".
SUBTRACTED = re.compile(r"(- ?i?[gpci]tv|(minus|sub|excl\w*|without|w/o)[\W_]*(i?[gpci]tv|tumou?r))", re.IGNORECASE)
MAX_TUMOUR_ML = 4000
#: Among several structures with no telling names, one this large may as well be an organ.
LARGE_ML = 150


@dataclass(frozen=True)
class Verdict:
    """An "organ" is never measured, and a "doubtful" structure only if it is asked for."""

    kind: Kind
    reason: str = ""


def _in_words(name: str) -> str:
    return re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _by_name(name: str) -> Verdict:
    rest = _in_words(SUBTRACTED.split(name)[0])
    words = rest if ORGAN.search(rest) else _in_words(name)
    if LESION.search(words):
        return Verdict("lesion")
    if DOUBTFUL.search(words):
        return Verdict("doubtful", "named as a planning volume or a lymph node")
    return Verdict("organ", "named as an organ") if ORGAN.search(words) else Verdict("unknown")


def sample_hu(scan: Scan, points_lps: np.ndarray) -> np.ndarray:
    """Hounsfield units of the nearest voxels; NaN beyond the scan."""
    voxels = np.rint(scan.grid.to_voxels(points_lps)).astype(int)
    inside = ((voxels >= 0) & (voxels < scan.grid.shape)).all(axis=-1)
    values = np.full(inside.shape, np.nan)
    values[inside] = scan.tissue_hu(tuple(voxels[inside].T))
    return values


def _between_the_lungs(points_lps: np.ndarray, scan: Scan) -> bool:
    """Whether a solid lies across the midline of a whole chest, in front of the spine."""
    (left, front, _), (right, back, _) = scan.grid.corners_lps.min(axis=0), scan.grid.corners_lps.max(axis=0)
    _, own_y, own_z = points_lps.mean(axis=0)
    x, y = np.meshgrid(np.arange(left, right, 3.0), np.arange(front, back, 3.0), indexing="ij")
    level = sample_hu(scan, np.stack([x, y, np.full_like(x, own_z)], axis=-1))
    body = x[level > -500]
    if not len(body) or np.ptp(body) < 230:
        return False
    midline = np.quantile(body, [0.02, 0.98]).mean()
    behind = level[(np.abs(x - midline) < 15) & (y > own_y)]
    return bool((behind > 150).sum() >= 8 and 0.1 < (points_lps[:, 0] < midline).mean() < 0.9)


def _by_content(shape: Shape, scan: Scan, named_lesion: bool) -> Verdict | None:
    volume_ml = shape.volume_mm3 / 1000
    if volume_ml > MAX_TUMOUR_ML:
        return Verdict("organ", "larger than any tumour")
    if volume_ml < (300 if named_lesion else 5):
        return None
    points = shape.sample_lps()
    hu = sample_hu(scan, points)
    if np.isnan(hu).mean() > 0.9:
        return None
    hu = hu[~np.isnan(hu)]
    # The larger it is, the less air it takes: ground glass is small, and a diseased lung is partly solid.
    for least_ml, below_hu, share in ((5, -750, 0.7), (50, -450, 0.75), (300, -400, 0.6), (1000, -400, 0.35)):
        if volume_ml >= least_ml and (hu < below_hu).mean() > share:
            return Verdict("organ", "filled with air, like a lung, an airway or an outline of another scan")
    if not named_lesion and volume_ml > 15 and np.median(hu) > 200:
        return Verdict("doubtful", "as dense as bone or a vessel with contrast")
    if not named_lesion and volume_ml > LARGE_ML and _between_the_lungs(points, scan):
        return Verdict("doubtful", "between the lungs, like the heart")
    return None


def judge(structure: Structure, scan: Scan, ours: bool = False) -> Verdict:
    """What a structure is. One that is named as an organ is not decoded."""
    named = Verdict("lesion") if ours else _by_name(structure.name)
    if named.kind == "unknown":
        named = _by_name(structure.term)
    if named.kind == "organ" or structure.shape is None:
        return named
    return _by_content(structure.shape, scan, named.kind == "lesion") or named
