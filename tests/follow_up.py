"""A phantom's later scans."""

from dataclasses import replace

import numpy as np

from benchmarks.follow_ups import Motion, rescan
from custom_nets.scan import Scan
from nodule_tools.phantom import Lesion, blend

SAME, GROWS, SHRINKS = (Lesion("", centre, (10, 9, 9)) for centre in ((-80, 22, 30), (95, -24, -14), (75, 35, 45)))
GOES, BESIDE, COMES = (Lesion("", centre, (6.5,) * 3) for centre in ((-90, -15, -30), (-90, -5, -30), (-65, 10, 70)))
EVERY = (SAME, GROWS, SHRINKS, GOES, BESIDE, COMES)


def scaled(lesion, volume):
    return replace(lesion, diameters_mm=tuple(volume ** (1 / 3) * mm for mm in lesion.diameters_mm))


def with_lesions(scan, lesions, place=lambda point: point):
    hu = scan.voxels.astype(np.float32)
    for lesion in lesions:
        blend(hu, scan.grid, place(np.array(lesion.centre_lps)).tolist(), lesion.diameters_mm, lesion.hu)
    return Scan(hu.astype(np.int16), scan.affine_lps)


def later(bare, lesions, seed, breath_mm=25, slice_mm=2.0):
    """The scan, and where each point of the first one now is."""
    random = np.random.RandomState(seed)
    motion = Motion.random(bare, random, breath_mm)
    return with_lesions(rescan(bare, motion, [], 1, slice_mm, random), lesions, motion.later), motion.later
