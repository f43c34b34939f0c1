"""The secondary input residual (SIR) submodel, from Dong et al., Cancer Imaging 20:53, 2020."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import nn

#: Three poolings of 2: neighbouring cells of the last feature map are this many pixels apart.
STRIDE = 8


def pool(x: torch.Tensor, dilation: int, strided: bool) -> torch.Tensor:
    """2x2 max pooling: strided, or at every position, so that neighbouring patches can share it."""
    if strided and (x.requires_grad or x.shape[2] % 2 == 1 or x.shape[3] % 2 == 1):
        return F.max_pool2d(x, 2, ceil_mode=True)
    if x.requires_grad:  # The forms below are faster forwards, and far slower backwards.
        return F.max_pool2d(x, 2, 1, 0, dilation)
    if strided:
        x = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
        return torch.maximum(x[:, :, :, ::2], x[:, :, :, 1::2])
    x = torch.maximum(x[:, :, :-dilation], x[:, :, dilation:])
    return torch.maximum(x[:, :, :, :-dilation], x[:, :, :, dilation:])


def trim(x: torch.Tensor, border: int) -> torch.Tensor:
    if x.requires_grad:  # A slice's gradient would lose the channels-last layout.
        return F.pad(x, [-border] * 4)
    return x[:, :, border : x.shape[2] - border, border : x.shape[3] - border]


class DilatableConv(nn.Module):
    """A convolution, with optional batch normalisation, whose dilation is chosen at each call."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, padded: bool, norm: bool) -> None:
        super().__init__()
        self.padding = kernel_size // 2 if padded else 0
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, bias=not norm)
        self.norm = nn.BatchNorm2d(out_channels) if norm else None

    def forward(self, x: torch.Tensor, dilation: int = 1) -> torch.Tensor:
        if self.norm is None:
            return F.conv2d(x, self.conv.weight, self.conv.bias, 1, self.padding, dilation)
        mean, variance = self.norm.running_mean, self.norm.running_var
        if self.training or mean is None or variance is None:
            return self.norm(F.conv2d(x, self.conv.weight, None, 1, self.padding, dilation))
        # Folded into the weights, the normalisation costs no pass over the maps.
        scale = self.norm.weight / torch.sqrt(variance + self.norm.eps)
        weight, bias = self.conv.weight * scale[:, None, None, None], self.norm.bias - mean * scale
        return F.conv2d(x, weight, bias, 1, self.padding, dilation)


class IdentityBlock(nn.Module):
    """1x1, 3x3 and 1x1 convolutions, added to the input."""

    def __init__(self, channels: int, hidden: int, padded: bool, norm: bool) -> None:
        super().__init__()
        self.border = 0 if padded else 1
        self.reduce = DilatableConv(channels, hidden, 1, padded, norm)
        self.conv = DilatableConv(hidden, hidden, 3, padded, norm)
        self.expand = DilatableConv(hidden, channels, 1, padded, norm)

    def forward(self, x: torch.Tensor, dilation: int) -> torch.Tensor:
        path = self.expand(self.conv(self.reduce(x).relu_(), dilation).relu_())
        return path.add_(trim(x, self.border * dilation)).relu_()


class SIR(nn.Module):
    """Turns the patch around a pixel into a feature vector.

    Args:
        in_channels: channels of a patch.
        patch_size: side of a patch. Without padding it is 22 more than a multiple of 8.
        widths: channels of the first and of the second half. The paper's are 32 and 128.
        dense_width: width of the two dense layers. The paper's is 256.
        bottleneck: the most channels inside a residual block.
        padded: zero padding, as in the paper. Without it, neighbouring patches can share their convolutions.
        last_pool: without the last pooling, the paper's 30x30 patch ends as the 8x8 of its text instead of 4x4.
        residual: whether the two residual blocks are there.
        secondary: whether the patch enters a second time, after the first residual block.
        norm: batch normalisation, which the paper does not have.
    """

    def __init__(
        self,
        in_channels: int,
        patch_size: int,
        widths: tuple[int, int],
        dense_width: int,
        bottleneck: int,
        padded: bool,
        last_pool: bool,
        residual: bool,
        secondary: bool,
        norm: bool,
    ) -> None:
        super().__init__()
        narrow, wide = widths
        self.last_pool = last_pool
        self.border = 0 if padded else 1
        # Where a residual block is left out, its border is trimmed instead, so that all forms see one patch size.
        self.first = DilatableConv(in_channels, narrow, 3, padded, norm)
        self.first_block = IdentityBlock(narrow, min(narrow, bottleneck), padded, norm) if residual else None
        self.secondary = DilatableConv(in_channels, narrow, 3, padded, norm) if secondary else None
        self.second = DilatableConv(narrow * (2 if secondary else 1), wide, 3, padded, norm)
        self.second_block = IdentityBlock(wide, min(wide, bottleneck), padded, norm) if residual else None

        self.step = STRIDE if last_pool else STRIDE // 2
        if padded:
            self.cells = -(-patch_size // self.step)
        elif patch_size < 30 or (patch_size - 22) % STRIDE:
            raise ValueError(f"without padding, patch_size must be 30, 38, 46, ..., got {patch_size}")
        else:
            self.cells = (patch_size - 22) // self.step
        self.dense = nn.Sequential(
            nn.Linear(wide * self.cells**2, dense_width), nn.ReLU(), nn.Linear(dense_width, dense_width), nn.ReLU()
        )

    def convolve(self, image: torch.Tensor, stride: int) -> torch.Tensor:
        """The last feature map of all patches that start a multiple of `stride` (1, 2, 4 or 8) pixels into `image`.

        A pooling that would skip some of those patches is dilated instead, and so are the layers after it.
        """
        middle, deep = max(2 // stride, 1), max(4 // stride, 1)
        x = pool(self.first(image), 1, stride >= 2).relu_()
        x = trim(x, self.border * middle) if self.first_block is None else self.first_block(x, middle)
        if self.secondary is not None:
            again = pool(self.secondary(trim(image, 2 * self.border)), 1, stride >= 2).relu_()
            x = torch.cat([x, again], dim=1)
        x = self.second(pool(x, middle, stride >= 4), deep).relu_()
        x = trim(x, self.border * deep) if self.second_block is None else self.second_block(x, deep)
        return pool(x, deep, stride >= 8) if self.last_pool else x

    def describe(self, maps: torch.Tensor, pixels: torch.Tensor, stride: int = 1) -> torch.Tensor:
        """Features of the patches at `pixels` (slice, row, column) of feature maps that they share."""
        _, channels, rows, columns = maps.shape
        taps = torch.arange(self.cells, device=maps.device) * (self.step // stride)
        corner = (pixels[:, 0] * rows + pixels[:, 1]) * columns + pixels[:, 2]
        index = corner[:, None] + (taps[:, None] * columns + taps).flatten()
        cells = maps.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index.flatten())
        return self.dense(cells.reshape(pixels.shape[0], -1))

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return self.dense(self.convolve(patches, 8).permute(0, 2, 3, 1).flatten(1))
