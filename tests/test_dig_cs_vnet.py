import copy

import numpy as np
import pytest
import torch
from scipy import ndimage, special

from custom_nets.networks.cbam import CBAM3d
from custom_nets.networks.conv import SafeConv3d
from custom_nets.networks.dig_cs_vnet import DigCSVNet, InputStage
from custom_nets.networks.dig_sep import DigSep


def test_dig_sep_on_all_256_levels():
    planes = DigSep()(torch.arange(256.0).reshape(1, 1, 256, 1, 1) / 255).reshape(4, 256) * 255
    expected = [[level & bit for level in range(256)] for bit in (128, 64, 32, 16)]
    np.testing.assert_allclose(planes, expected, atol=1e-4)
    assert planes[:, 200].round().tolist() == [128, 64, 0, 0]


def test_the_input_is_four_planes_twice_and_eight_copies():
    stage = InputStage(1, 16, 3, "relu", dig_sep=True).eval()
    torch.nn.init.zeros_(stage.convs[0][0].weight)
    widened = stage(torch.full((1, 1, 4, 4, 4), 200 / 255))[0, :, 0, 0, 0] * 255
    assert widened.round().tolist() == [128, 64, 0, 0] * 2 + [200] * 8


def test_cbam_against_its_formula():
    torch.manual_seed(0)
    block, x = CBAM3d(16).requires_grad_(False), torch.randn(1, 16, 5, 6, 7)
    w0, b0, w1, b1, kernel, bias = (p.numpy() for p in block.parameters())
    f = x[0].numpy()
    pooled = (f.mean(axis=(1, 2, 3)), f.max(axis=(1, 2, 3)))
    f = f * special.expit(sum(w1 @ np.maximum(w0 @ v + b0, 0) + b1 for v in pooled))[:, None, None, None]
    maps = zip((f.mean(axis=0), f.max(axis=0)), kernel[0], strict=True)
    f = f * special.expit(sum(ndimage.correlate(m, k, mode="constant") for m, k in maps) + bias)
    np.testing.assert_allclose(block(x)[0], f, atol=1e-5)


@pytest.mark.parametrize("dig_sep", [False, True])
@pytest.mark.parametrize("cbam", [False, True])
def test_each_module_can_be_left_out(dig_sep, cbam):
    network = DigCSVNet(out_channels=1, widths=(8, 8, 8, 8, 8), kernel_size=5, act="prelu", dig_sep=dig_sep, cbam=cbam)
    assert network(torch.rand(2, 5, 32, 32, 16)).shape == (2, 1, 32, 32, 16)
    kinds = [type(module) for module in network.modules()]
    assert (kinds.count(DigSep), kinds.count(CBAM3d), kinds.count(torch.nn.ELU)) == (dig_sep, 4 * cbam, 0)


@pytest.mark.parametrize(("shape", "kernel"), [((2, 2, 2), 3), ((2, 6, 6), 3), ((4, 4, 4), 5), ((4, 4, 4), 3)])
def test_bfloat16_gradients_match_float32_on_inputs_shorter_than_the_kernel(shape, kernel):
    torch.manual_seed(0)
    exact = SafeConv3d(64, 64, kernel, padding=kernel // 2)
    mixed, x = copy.deepcopy(exact), torch.randn(8, 64, *shape).contiguous(memory_format=torch.channels_last_3d)
    exact(x).square().sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        y = mixed(x)
    y.float().square().sum().backward()
    assert (mixed.weight.grad - exact.weight.grad).norm() < 0.02 * exact.weight.grad.norm()


def test_bfloat16_gradients_of_the_whole_network_match_float32():
    torch.manual_seed(0)
    exact, x = DigCSVNet(), torch.rand(4, 5, 32, 32, 32)
    mixed = copy.deepcopy(exact)
    exact(x).square().mean().backward()
    with torch.autocast("cpu", torch.bfloat16):
        y = mixed(x)
    y.float().square().mean().backward()
    for (name, a), b in zip(exact.named_parameters(), mixed.parameters(), strict=True):
        if a.ndim == 5:
            assert torch.cosine_similarity(a.grad.flatten(), b.grad.flatten(), dim=0) > 0.95, name
