"""Registering two scans' lungs on coarse copies, with MONAI's warping and regularisation."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from monai.losses import BendingEnergyLoss, DiffusionLoss
from monai.networks.blocks import Warp
from scipy import ndimage, signal

from custom_nets.finding.lungs import Lungs, lungs_of
from custom_nets.geometry import Grid, bounding_region, make_affine
from custom_nets.scan import Scan
from custom_nets.segmentation.view import resample, sample
from lungct.silence import without_warnings
from lungct.tracking.mapping import Mapping

FINE_MM = 4.0
#: For each stage: its voxel in multiples of `FINE_MM`, the control points' spacing in mm, steps, and step size in mm.
STAGES = ((3, 90, 40, 2.5), (2, 45, 45, 1.2), (1, 22, 22, 0.7))
LUNG, TEXTURE, SHOWN = 0, 1, 2


def register(first: Scan, second: Scan) -> Mapping:
    """Both must show lung. Only the lungs are aligned, since they slide along the ribs."""
    lungs = lungs_of(first), lungs_of(second)
    offset = _best_offset(*lungs)
    corners = np.concatenate([_corners(lungs[0]), _corners(lungs[1]) - offset])
    grid = _grid_around(corners, FINE_MM, multiple=6)
    moved = Grid(grid.shape, make_affine(np.eye(3), offset) @ grid.affine_lps)
    fixed, moving = _features(first, grid), _features(second, moved)
    shifts = torch.zeros(1, 3, 2, 2, 2)
    with torch.enable_grad(), without_warnings():  # MONAI's, on how it calls torch.
        for factor, control_mm, steps, step_mm in STAGES:
            points = [max(round(n * FINE_MM / control_mm), 2) + 1 for n in grid.shape]
            here, there = (F.avg_pool3d(one, factor) for one in (fixed, moving))
            shifts = _fit(here, there, _resized(shifts, points), factor * FINE_MM, control_mm, steps, step_mm)
    steps_mm = (np.array(grid.shape) - 1) * FINE_MM / (np.array(shifts.shape[2:]) - 1)
    control = Grid(tuple(shifts.shape[2:]), make_affine(np.diag(steps_mm), grid.to_world((0, 0, 0))))
    return Mapping(control, (shifts[0].double().numpy() + offset[:, None, None, None]).round(1))


def _corners(lungs: Lungs) -> np.ndarray:
    return lungs.grid.crop(lungs.grid.widen(bounding_region(lungs.air), 10)).corners_lps


def _grid_around(points_lps: np.ndarray, spacing_mm: float, multiple: int = 1) -> Grid:
    low, high = points_lps.min(axis=0), points_lps.max(axis=0)
    shape = np.maximum(np.ceil((high - low) / spacing_mm / multiple), 2).astype(int) * multiple
    return Grid.centred(tuple(shape.tolist()), (low + high) / 2, np.eye(3) * spacing_mm)


def _best_offset(first: Lungs, second: Lungs) -> np.ndarray:
    """The translation that puts most lung on lung and least on anything else. Either scan may show only a part."""
    grids, lung, rest = [], [], []
    for lungs in (first, second):
        grids.append(_grid_around(_corners(lungs), 2 * FINE_MM))
        (filled,), outside = resample(lungs.filled[None], lungs.grid, grids[-1])
        lung.append(filled * ~outside)
        rest.append((1 - filled) * ~outside)
    score = signal.correlate(lung[1] - rest[1] / 2, lung[0], method="fft")
    score -= signal.correlate(lung[1], rest[0], method="fft") / 2
    lag = np.array(np.unravel_index(score.argmax(), score.shape)) - grids[0].shape + 1
    return np.asarray(grids[1].to_world(lag) - grids[0].to_world((0, 0, 0)))


def _features(scan: Scan, grid: Grid) -> torch.Tensor:
    """The lung's shape, and its vessels at even contrast, whatever the breath, kernel or contrast agent."""
    fine = Grid(tuple(2 * n for n in grid.shape), grid.affine_lps @ make_affine(np.eye(3) / 2, [-0.25] * 3))
    hu, outside = sample(scan, fine)
    pooled = F.avg_pool3d(torch.from_numpy(np.stack([hu.clip(-950, -250), outside], dtype=np.float32)), 2).numpy()
    lungs = lungs_of(scan)
    filled = resample(lungs.filled[None], lungs.grid, grid)[0][0]
    inner = ndimage.minimum_filter(filled, 3) * (pooled[1] == 0)

    def local_mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.uniform_filter(values * inner, 5) / (ndimage.uniform_filter(inner, 5) + 1e-2))

    detail = pooled[0] - local_mean(pooled[0])
    texture = ndimage.gaussian_filter(inner * detail / np.sqrt(np.abs(local_mean(detail**2)) + 20**2), 0.7)
    return torch.from_numpy(np.stack([ndimage.gaussian_filter(filled, 0.8), texture, 1 - pooled[1]]))[None]


def _resized(shifts: torch.Tensor, shape: list[int] | torch.Size) -> torch.Tensor:
    return F.interpolate(shifts, list(shape), mode="trilinear", align_corners=True)


def _fit(
    fixed: torch.Tensor,
    moving: torch.Tensor,
    start: torch.Tensor,
    voxel_mm: float,
    control_mm: float,
    steps: int,
    step_mm: float,
) -> torch.Tensor:
    warp, shifts = Warp(padding_mode="border"), start.clone().requires_grad_()
    optimizer = torch.optim.Adam([shifts], step_mm, betas=(0.8, 0.99), eps=1e-6)
    weights = torch.tensor([1.0, 0.008 / max(float(fixed[:, TEXTURE].var()), 1e-3)]).view(1, 2, 1, 1, 1)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = step_mm * min(2 * (1 - step / steps), 1)
        warped = warp(moving, _resized(shifts / voxel_mm, fixed.shape[2:]))
        both = (fixed[:, SHOWN:] * warped[:, SHOWN:]).detach()
        loss = (weights * both * (warped[:, :SHOWN] - fixed[:, :SHOWN]).square()).mean()
        # The losses take central differences, which need a margin and cannot see a zigzag of single points.
        strain = _resized(shifts, [2 * n + 1 for n in shifts.shape[2:]]) / (control_mm / 2)
        loss = loss + 0.02 * DiffusionLoss()(strain) + 0.1 * BendingEnergyLoss()(strain)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return shifts.detach()
