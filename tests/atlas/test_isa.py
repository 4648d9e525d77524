import pytest
import torch

from crfi_monai.atlas.isa import ISA, LARGE_PATCH, StackedISA, pad_for_patches


@pytest.mark.parametrize("seed", range(4))
def test_planted_subspaces_are_recovered(seed):
    # Each pair of sources shares a sparse amplitude, which makes the pair one subspace.
    torch.manual_seed(seed)
    sources = torch.randn(20_000, 8) * torch.randn(20_000, 4).square().repeat_interleave(2, 1)
    mixing = torch.randn(8, 12)
    isa = ISA(12, 8).fit(sources @ mixing + 3)
    torch.testing.assert_close(isa.weight @ isa.weight.T, torch.eye(8), atol=1e-4, rtol=0)
    energy = (isa.filters @ mixing.T).square().reshape(4, 2, 4, 2).sum((1, 3))
    energy_fraction, planted = (energy / energy.sum(1, keepdim=True)).max(1)
    assert sorted(planted.tolist()) == [0, 1, 2, 3]
    assert energy_fraction.min() > 0.98


@pytest.fixture(scope="module")
def fitted_isa(phantom):
    torch.manual_seed(0)
    volume = torch.from_numpy(phantom.scan.array[60:94, 50:80, 7:13] / 700).float()
    patches = pad_for_patches(volume, LARGE_PATCH)[0, 0]
    for axis, size in enumerate(LARGE_PATCH):
        patches = patches.unfold(axis, size, 1)
    patches = patches.flatten(0, 2)
    return StackedISA(16, 12).fit(patches[::3]), volume, patches


def test_dense_signatures_equal_patchwise_signatures(fitted_isa):
    isa, volume, patches = fitted_isa
    torch.testing.assert_close(isa(volume).flatten(1).T, isa.compute_patch_signatures(patches), atol=2e-3, rtol=1e-3)


def test_signatures_are_invariant_to_an_intensity_offset(fitted_isa):
    isa, volume, _ = fitted_isa
    torch.testing.assert_close(isa(volume + 0.4), isa(volume), atol=2e-3, rtol=1e-3)
    assert isa(volume).shape == (12 + 6, *volume.shape)
    assert isa.compute_low_level_signatures(volume).shape == (8, *volume.shape)
