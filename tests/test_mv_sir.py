import numpy as np
import pytest
import torch

from custom_nets.geometry import Grid
from custom_nets.networks.mv_sir import MVSIR
from custom_nets.networks.shape_input import ShapeInput
from custom_nets.prompts.prompt import Prompt
from custom_nets.segmentation.growing import SKIPPED_LOGIT, GrowingInferer
from custom_nets.training.voxels import RandBalancedVoxelsd, RandLatticeVoxelsd
from nodule_tools.segmenter import Segmenter
from scenes import CENTRE

SMALL = {"widths": (4, 6), "dense_width": 8, "fusion_width": 8}
PAPER = {"patch_size": 30, "widths": (32, 128), "dense_width": 256, "bottleneck": 128, "padded": True, "norm": False}
FORMS = [
    {},
    {"residual": False, "secondary": False},
    {"secondary": False},
    {"inputs": ["vh"]},
    {"inputs": ["sh"]},
    {"patch_size": 30, "last_pool": False},
]


def patch_by_patch(network, x, voxels):
    return network.classify(x, torch.nn.functional.pad(voxels, [1, 0]), shared=False)


@pytest.fixture(scope="module")
def released(scan):
    segmenter = Segmenter("mv_sir", device="cpu")
    view = Grid.centred((32, 32, 32), CENTRE, np.eye(3))
    return segmenter.network, torch.from_numpy(segmenter.inferer.outliner.search.inputs(scan, view, Prompt(CENTRE)))[
        None
    ]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_shared_convolutions_give_the_logits_of_separate_patches(form):
    torch.manual_seed(0)
    network, x = MVSIR(**SMALL, **form).double().eval(), torch.rand(1, 5, 9, 10, 11).double()
    scattered, lattice = torch.randint(9, (40, 3)), 2 * torch.randint(4, (40, 3)) + torch.tensor([1, 0, 3])
    for voxels in (scattered, lattice):
        expected = patch_by_patch(network, x, voxels).T
        assert expected.std(dim=1).min() > 1e-6
        torch.testing.assert_close(network(x, voxels[None])[0], expected, atol=1e-10, rtol=0)
        with torch.no_grad():
            torch.testing.assert_close(network(x)[0][:, *voxels.T], expected, atol=1e-10, rtol=0)


def test_a_branch_cuts_the_patch_around_the_voxel_in_its_own_plane():
    x, voxel = torch.rand(1, 5, 40, 40, 40), torch.tensor([[0, 17, 20, 23]])
    shape = (x[:, :1] > 0.5).float()
    for n, branch in enumerate(MVSIR(**PAPER).branches):
        source = (x if n < 3 else shape)[0, 0]
        expected = (source[2:32, 5:35, 23], source[2:32, 20, 8:38], source[17, 5:35, 8:38])[n % 3]
        assert torch.equal(branch.patches(branch.slices(x, shape), branch.pixels(voxel, 40))[0, 0], expected)


@pytest.mark.parametrize(("last_pool", "side"), [(True, 4), (False, 8)])
def test_the_papers_form_has_the_papers_sizes(last_pool, side):
    sir = MVSIR(**PAPER, last_pool=last_pool).branches[0].sir
    assert sir.convolve(torch.rand(2, 5, 30, 30), 8).shape == (2, 128, side, side)
    assert sir(torch.rand(2, 5, 30, 30)).shape == (2, 256)


@pytest.mark.parametrize("stride", [1, 2])
@torch.no_grad()
def test_growing_gives_the_reference_logits_and_skips_only_background(released, stride):
    network, x = released
    lattice = (0, slice(None), *[slice(None, None, stride)] * 3)
    grown, every = GrowingInferer(bfloat16=False, stride=stride, step=2)(x, network), network(x)
    assert (grown > 0)[0, 1].sum() == pytest.approx((every > 0)[0, 1].sum().item(), rel=0.1)
    assert torch.equal(grown[lattice][1] > 0, every[lattice][1] > 0)
    done = grown[lattice][0] > SKIPPED_LOGIT + 1
    assert done.float().mean() < 0.5
    voxels = stride * done.nonzero()[::25]
    torch.testing.assert_close(
        grown[0][:, *voxels.T].sigmoid(), patch_by_patch(network, x, voxels).T.sigmoid(), atol=1e-4, rtol=0
    )


def test_the_shape_input_outlines_a_plain_lesion(released):
    shape = ShapeInput()(released[1])
    assert set(shape.unique().tolist()) == {0, 1}
    assert shape.sum() == pytest.approx(np.pi / 6 * 14 * 10 * 11, rel=0.15)


@pytest.fixture
def item():
    label = torch.zeros(3, 48, 48, 48)
    label[0, 20:26, 22:25, 21:28], label[1], label[2, 23, 23, 23] = 1, 1, 1
    return {"label": label}


def test_balanced_voxels_are_half_nodule_and_within_ten_of_its_box(item):
    chosen = RandBalancedVoxelsd(count=400)(item)
    assert chosen["label"][0].sum() == item["label"][0][*chosen["voxels"].T].sum() == 200
    assert (chosen["voxels"] >= torch.tensor([10, 12, 11])).all()
    assert (chosen["voxels"] < torch.tensor([36, 35, 38])).all()


def test_a_lattice_always_passes_by_the_seed(item):
    sampler = RandLatticeVoxelsd().set_random_state(0)
    for _ in range(50):
        voxels = sampler(item)["voxels"]
        assert len(voxels.unique(dim=0)) == 1000
        assert (voxels - 23).abs().amax(dim=1).min() <= 1
