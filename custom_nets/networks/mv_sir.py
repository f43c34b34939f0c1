"""MV-SIR, from Dong et al., Cancer Imaging 20:53, 2020."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn

from custom_nets.networks.channels import IN_CHANNELS
from custom_nets.networks.shape_input import ShapeInput
from custom_nets.networks.sir import SIR


def _channels_last(x: torch.Tensor) -> torch.Tensor:
    """Convolutions are several times faster in this layout. Unlike `memory_format`, this form exports to ONNX."""
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


class Branch(nn.Module):
    """One SIR submodel, on the planes normal to `axis`, of the grey values (VH) or of the shape (SH).

    Voxels are rows of (batch item, x, y, z). A voxel is at `patch_size // 2` in its patch.
    """

    def __init__(self, sir: SIR, axis: int, reads_shape: bool, patch_size: int) -> None:
        super().__init__()
        self.sir, self.axis, self.reads_shape, self.patch_size = sir, axis, reads_shape, patch_size
        self.in_plane = [a for a in range(3) if a != axis]

    def slices(self, x: torch.Tensor, shape: torch.Tensor) -> torch.Tensor:
        """Every slice of every batch item, with the prompts beside the grey values or the shape."""
        if self.reads_shape:
            x = torch.cat([shape, x[:, 1:]], dim=1)
        return x.permute(0, self.axis + 2, 1, self.in_plane[0] + 2, self.in_plane[1] + 2).flatten(0, 1)

    def pixels(self, voxels: torch.Tensor, depth: int) -> torch.Tensor:
        """The (slice, row, column) of each voxel."""
        index = voxels[:, 0] * depth + voxels[:, self.axis + 1]
        return torch.stack([index, voxels[:, self.in_plane[0] + 1], voxels[:, self.in_plane[1] + 1]], dim=1)

    def pad(self, slices: torch.Tensor) -> torch.Tensor:
        before, after = self.patch_size // 2, (self.patch_size - 1) // 2
        return F.pad(slices, [before, after, before, after])

    def patches(self, slices: torch.Tensor, pixels: torch.Tensor, extra: int = 0) -> torch.Tensor:
        """The patch of each pixel, widened so that it also holds those of the next `extra` rows and columns."""
        size = self.patch_size + extra
        windows = self.pad(F.pad(slices, [0, extra, 0, extra])).unfold(2, size, 1).unfold(3, size, 1)
        return _channels_last(windows[pixels[:, 0], :, pixels[:, 1], pixels[:, 2]])

    def maps(self, slices: torch.Tensor) -> torch.Tensor:
        """The convolutions of all the patches in these slices, each computed once."""
        return self.sir.convolve(_channels_last(self.pad(slices)), 1)

    def describe_few(self, slices: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """Convolves only the window of each slice that holds its pixels, and only every other one if that will do."""
        needed, position = torch.unique(pixels[:, 0], return_inverse=True)
        first = torch.zeros(needed.shape[0], 2, dtype=pixels.dtype, device=pixels.device)
        first = first.scatter_reduce(0, position[:, None].expand(-1, 2), pixels[:, 1:], "amin", include_self=False)
        offsets = pixels[:, 1:] - first[position]
        stride = 1 if bool((offsets % 2).any()) else 2
        corners = torch.cat([torch.arange(needed.shape[0], device=pixels.device)[:, None], first], dim=1)
        maps = self.sir.convolve(self.patches(slices[needed], corners, int(offsets.max())), stride)
        return self.sir.describe(maps, torch.cat([position[:, None], offsets // stride], dim=1), stride)

    def forward(
        self, x: torch.Tensor, shape: torch.Tensor, voxels: torch.Tensor, shared: bool, every: bool
    ) -> torch.Tensor:
        slices, pixels = self.slices(x, shape), self.pixels(voxels, x.shape[self.axis + 2])
        if not shared:
            return self.sir(self.patches(slices, pixels))
        return self.sir.describe(self.maps(slices), pixels) if every else self.describe_few(slices, pixels)


class MVSIR(nn.Module):
    """Classifies each voxel from its axial, coronal and sagittal patches, as grey values and as a shape.

    The paper's ablations: MV-CNN is `residual=False, secondary=False`, MV-I-CNN is `residual=False`,
    and `inputs` chooses VH, SH or both. See `SIR` for the arguments that are not listed here.

    Args:
        in_channels: the windowed image (0...1) first, then the prompts.
        out_channels: number of logits for each voxel.
        inputs: "vh", "sh" or both. Each has three branches.
        shape_source: see `ShapeInput`. With "channel", the input has one channel more than `in_channels`.
        fusion_width: width of the layer that joins the branches.
    """

    def __init__(
        self,
        in_channels: int = IN_CHANNELS,
        out_channels: int = 2,
        inputs: Sequence[str] = ("vh", "sh"),
        shape_source: str = "threshold",
        patch_size: int = 38,
        widths: Sequence[int] = (32, 64),
        dense_width: int = 128,
        fusion_width: int = 128,
        bottleneck: int = 32,
        padded: bool = False,
        last_pool: bool = True,
        residual: bool = True,
        secondary: bool = True,
        norm: bool = True,
    ) -> None:
        super().__init__()
        if not inputs or not set(inputs) <= {"vh", "sh"}:
            raise ValueError(f'inputs must list "vh", "sh" or both, got {inputs!r}')
        self.in_channels, self.out_channels, self.shared = in_channels, out_channels, not padded
        self.shape_input = ShapeInput(shape_source)
        layers = (patch_size, (widths[0], widths[1]), dense_width, bottleneck, padded, last_pool, residual, secondary)
        self.branches = nn.ModuleList(
            Branch(SIR(in_channels, *layers, norm), axis, kind == "sh", patch_size)
            for kind in inputs
            for axis in (2, 1, 0)
        )
        self.fusion = nn.Sequential(
            nn.Linear(len(self.branches) * dense_width, fusion_width), nn.ReLU(), nn.Linear(fusion_width, out_channels)
        )

    def classify(self, x: torch.Tensor, voxels: torch.Tensor, shared: bool, every: bool = False) -> torch.Tensor:
        """Logits of voxels (batch item, x, y, z): from shared convolutions, or patch by patch as in the paper.

        `every` says that these are all the voxels, so that there is nothing to leave out.
        """
        shape, x = self.shape_input(x), x[:, : self.in_channels]
        if shared:
            return self.fusion(torch.cat([branch(x, shape, voxels, True, every) for branch in self.branches], dim=1))
        logits = []
        for part in voxels.split(512):
            features = [branch(x, shape, part, False, False) for branch in self.branches]
            logits.append(self.fusion(torch.cat(features, dim=1)))
        return torch.cat(logits)

    def forward(self, x: torch.Tensor, voxels: torch.Tensor | None = None) -> torch.Tensor:
        """Logits of the whole view (B, C, X, Y, Z), or (B, C, N) of its `voxels` (B, N, 3)."""
        if voxels is None:
            sizes = [x.shape[0], x.shape[2], x.shape[3], x.shape[4]]
            axes = torch.meshgrid([torch.arange(n, device=x.device) for n in sizes], indexing="ij")
            logits = self.classify(x, torch.stack(axes, dim=-1).reshape(-1, 4), self.shared, True)
            return logits.unflatten(0, sizes).permute(0, 4, 1, 2, 3)
        items = torch.arange(x.shape[0], device=x.device)[:, None, None].expand(-1, voxels.shape[1], 1)
        logits = self.classify(x, torch.cat([items, voxels], dim=2).flatten(0, 1), self.shared)
        return logits.reshape(x.shape[0], voxels.shape[1], -1).transpose(1, 2)
