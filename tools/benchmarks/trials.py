"""What is tried on each labelled nodule: two clicks, a correction, and clicks that miss."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from benchmarks.peer import Peer
from custom_nets.geometry import Patch, joint_region, sphere_diameter_mm
from custom_nets.prompts.prompt import Prompt, as_point
from custom_nets.segmentation.nodule import Nodule
from lungct.training.clicks import fixed_click, random_for
from lungct.training.example import Example
from lungct.training.misses import point_off_nodule
from lungct.training.scores import dice
from nodule_tools.segmenter import Segmenter

Row = dict[str, Any]


def segment(model: Segmenter | Peer, example: Example, prompt: Prompt) -> Nodule:
    if isinstance(model, Segmenter):
        return model.inferer.segment(example.scan, [prompt], model.network)[0]
    mask = model.segment(example.scan.to_tensor().float(), [prompt.point_lps])[0].numpy()  # type: ignore[arg-type]
    return (
        Nodule(prompt, "ok", Patch(example.scan.grid.whole, mask).trimmed())
        if mask.any()
        else Nodule(prompt, "no nodule")
    )


def against_readers(example: Example, mask: Patch | None) -> Row:
    """For four readers: each one, and the model, against the majority of the other three."""
    readers = example.reader_masks
    if len(readers) != 4:
        return {"model_vs_three": np.nan, "reader_vs_three": np.nan, "reader_volume_errors": []}
    majorities = [Patch(example.label.region, np.sum(readers, axis=0) - reader >= 2) for reader in readers]
    own = [
        dice(Patch(example.label.region, reader), others) for reader, others in zip(readers, majorities, strict=True)
    ]
    errors = [float(abs(r.sum() / others.values.sum() - 1)) for r, others in zip(readers, majorities, strict=True)]
    return {
        "model_vs_three": np.mean([dice(mask, others) for others in majorities]),
        "reader_vs_three": np.mean(own),
        "reader_volume_errors": errors,
    }


def correction(example: Example, nodule: Nodule) -> Prompt:
    """One more click, in the middle of the largest error, as a user would make it."""
    grid, label, prompt = example.scan.grid, example.label, nodule.prompt
    region = label.region if nodule.mask is None else joint_region(label.region, nodule.mask.region)
    wanted = label.on(region)
    wrong = wanted if nodule.mask is None else wanted ^ nodule.mask.on(region)
    missing, extra = (
        ndimage.gaussian_filter(part.astype(float), 1.5 / grid.spacing_mm, mode="constant") * part
        for part in (wrong & wanted, wrong & ~wanted)
    )
    voxel = np.unravel_index((missing + extra).argmax(), wrong.shape)
    return prompt.corrected(as_point(grid.crop(region).to_world(voxel)), include=bool(wanted[voxel]))


def _volume(nodule: Nodule) -> int:
    return 0 if nodule.mask is None else int(nodule.mask.values.sum())


def try_nodule(model: Segmenter | Peer, example: Example) -> Row:
    first, second = (segment(model, example, fixed_click(example, seed)) for seed in (0, 1))
    true = int(example.label.values.sum())
    row = {
        "id": example.name,
        "patient": example.patient,
        "diameter_mm": sphere_diameter_mm(true * example.scan.grid.voxel_mm3),
        "status": first.status,
        "dice": dice(first.mask, example.label),
        "volume_error": _volume(first) / true - 1,
        "click_difference": 2 * abs(_volume(first) - _volume(second)) / max(_volume(first) + _volume(second), 1),
        "presence": first.presence,
        "doubt": first.doubt,
        "covered": bool(_volume(first) / first.volume_factor <= true <= _volume(first) * first.volume_factor),
        **against_readers(example, first.mask),
    }
    if isinstance(model, Segmenter):
        row["corrected_dice"] = dice(segment(model, example, correction(example, first)).mask, example.label)
        for kind in ("lung", "vessel"):
            point = point_off_nodule(example, kind, random_for(example, 2))
            if point is not None:
                miss = segment(model, example, Prompt(point, kind))
                row |= {f"{kind}_refused": miss.mask is None, f"{kind}_presence": miss.presence}
    return row
