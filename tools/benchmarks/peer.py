"""The peer: a stock MONAI pipeline with a `DynUNet` on a 48 mm crop at the click."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import MetaTensor
from monai.networks.nets import DynUNet
from scipy import ndimage

from custom_nets.networks.channels import IMAGE, SEED
from custom_nets.segmentation.view import SEED_DECAY_MM, WINDOW_HU

SIZE = 48
#: Chosen on validation data, as the bundles' are.
THRESHOLD = 0.4


class PeerNet(DynUNet):
    """Reads the image and the click. The bundle's training gives it further channels, which it drops."""

    def __init__(self) -> None:
        super().__init__(3, 2, 1, [3] * 4, [1, 2, 2, 2], [2] * 3, filters=[32, 64, 128, 256])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        inputs = x if x.shape[1] == 2 else torch.stack([x[:, IMAGE], x[:, SEED]], dim=1)
        return super().forward(inputs)  # type: ignore[return-value]


class Peer:
    """Load, orient and resample the scan; run the network on each crop; invert; save."""

    def __init__(self, weights: Path | None = None) -> None:
        self.network = PeerNet().eval()
        if weights is not None:
            self.network.load_state_dict(torch.load(weights))
        self.load = transforms.LoadImaged("image", ensure_channel_first=True)
        self.spatial = transforms.Compose([
            transforms.Orientationd("image", "LPS", labels=None),
            transforms.Spacingd("image", 1.0, dtype=np.float32),
        ])  # fmt: skip
        self.window = transforms.ScaleIntensityRange(*WINDOW_HU, 0, 1, clip=True)
        distance = np.linalg.norm(np.indices((SIZE,) * 3) - SIZE // 2, axis=0)
        self.click = torch.from_numpy(np.exp(-distance / SEED_DECAY_MM)).float()

    def segment(self, image: MetaTensor, points_lps: Sequence[Sequence[float]]) -> MetaTensor:
        data: Any = self.spatial({"image": image})
        scan, half = data["image"], SIZE // 2
        mask = torch.zeros(scan.shape[1:])
        for x, y, z in points_lps:
            centre = np.rint(np.linalg.solve(scan.affine.numpy(), [-x, -y, z, 1])[:3]).astype(int)
            region = tuple(slice(max(c - half, 0), min(c + half, n)) for c, n in zip(centre, mask.shape, strict=True))
            inner = tuple(slice(s.start - c + half, s.stop - c + half) for s, c in zip(region, centre, strict=True))
            crop = torch.zeros((SIZE,) * 3)
            crop[inner] = torch.as_tensor(self.window(scan.as_tensor()[0][region]))
            with torch.no_grad():
                found = self.network(torch.stack([crop, self.click])[None])[0, 0].sigmoid().numpy()
            objects, count = ndimage.label(found >= THRESHOLD, np.ones((3, 3, 3)))
            if count:
                clicked = objects[objects > 0][self.click.numpy()[objects > 0].argmax()]
                found = found * ndimage.maximum_filter(objects == clicked, size=3)
                mask[region] = torch.maximum(mask[region], torch.from_numpy(found[inner]))
        data["pred"] = MetaTensor(mask[None])
        restored = transforms.Invertd("pred", self.spatial, "image", nearest_interp=False)(data)["pred"]
        return restored >= THRESHOLD

    def run(self, scan: Path, points_lps: Sequence[Sequence[float]], out: Path) -> object:
        mask = self.segment(self.load({"image": scan})["image"], points_lps)
        return transforms.SaveImage(out, output_dtype=np.uint8, dtype=np.uint8, print_log=False)(mask)
