"""Prompts from the result file of MONAI's `lung_nodule_ct_detection` bundle."""

from __future__ import annotations

from typing import Any

from custom_nets.prompts.prompt import Prompt, as_point, check_min_score


def detection_prompts(result: dict[str, Any], min_score: float) -> list[Prompt]:
    """One scan's boxes (centre and size, LPS mm) with a score of at least `min_score`, best first.

    A detector's box is often too tight, so it sets the zoom but does not bound the mask.
    """
    check_min_score(min_score)
    scored = sorted(zip(result["label_scores"], result["box"], strict=True), reverse=True)
    return [
        Prompt(as_point(box[:3]), size_mm=max(as_point(box[3:])), score=score)
        for score, box in scored
        if score >= min_score
    ]
