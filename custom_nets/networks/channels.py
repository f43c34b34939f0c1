"""The input and output channels that the networks share."""

#: The CT window, scaled to 0...1.
IMAGE = 0
#: 1 where the view reaches beyond the scan.
OUTSIDE = 1
#: Closeness to the point that says which nodule is meant.
SEED = 2
#: Closeness to the nearest correcting click of each kind.
INCLUDE = 3
EXCLUDE = 4
IN_CHANNELS = 5
#: For the scout alone: half the log of the voxel size in mm.
SCALE = 5

#: The last output: the logit of the mask, given that the seed is on a nodule.
MASK = -1
#: The first of two outputs: at the seed, the logit that it is on a nodule at all. The papers' networks lack it.
PRESENCE = 0
