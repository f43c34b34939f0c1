"""The layers of a NRRD file, through ITK."""

from __future__ import annotations

import math
from pathlib import Path

import itk
import numpy as np

from custom_nets.geometry import make_affine
from custom_nets.scan import Scan, check_shape
from lungct.scans.itk_files import _check_voxels, _reading, read_itk


def read_layers(path: Path) -> list[Scan]:
    with _reading(path):
        header = itk.NrrdImageIO.New(FileName=str(path))
        header.ReadImageInformation()
        if (count := header.GetNumberOfComponents()) > 1:
            x, y, z = (header.GetDimensions(axis) for axis in range(3))
            check_shape((x, y, z * count), path)
            _check_voxels(path, math.prod((x, y, z, count)) * header.GetComponentSize())
            pixel = itk.UC if header.GetComponentSize() == 1 else itk.SS
            reader = itk.ImageFileReader[itk.VectorImage[pixel, 3]].New(FileName=str(path), ImageIO=header)
            reader.Update()
            image = reader.GetOutput()
            axes = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())
            affine = make_affine(axes, np.array(image.GetOrigin()))
            return [Scan(layer, affine) for layer in itk.array_from_image(image).T]
    return [read_itk(path)]
