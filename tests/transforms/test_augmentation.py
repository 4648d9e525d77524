from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai import transforms

SPATIAL = [partial(transforms.RandWarpd, pixels=4), partial(transforms.RandEndorectalCoild, spacing=0.85)]
INTENSITY = [
    transforms.RandDecoyd,
    transforms.RandGhostsd,
    transforms.RandSharpnessd,
    transforms.RandZoneContrastd,
    partial(transforms.RandShadingd, strength=0.5),
    partial(transforms.RandLesiond, spacing=0.85),
]


def create_slab(device="cpu"):
    """Return two contrasts that are 1 where the label is and 0 elsewhere."""
    label = torch.zeros(2, 96, 80, 2, device=device)
    label[0, 30:60, 45:55], label[1, 35:55, 20:45] = 1, 1
    return {"image": label.sum(0, keepdim=True)[..., :1].repeat(2, 1, 1, 4), "label": label}


@pytest.mark.parametrize("create_transform", SPATIAL)
@given(seed=st.integers(0, 1000))
def test_labels_move_with_the_anatomy(create_transform, seed):
    augmented = create_transform(prob=1).set_random_state(seed)(create_slab())
    gland = augmented["label"].sum(0)[..., 0]
    tissue = augmented["image"][0, ..., 1]
    assert (tissue[gland > 0.99] > 0).all()
    # Only a balloon, which lies behind the gland, adds signal.
    assert not tissue[:, :45][gland[:, :45] == 0].any()
    assert not torch.equal(augmented["image"], create_slab()["image"])


@pytest.mark.parametrize("create_transform", INTENSITY)
@given(seed=st.integers(0, 1000))
def test_an_intensity_transform_modifies_neither_the_label_nor_its_input(create_transform, seed):
    slab = create_slab()
    augmented = create_transform(prob=1).set_random_state(seed)(slab)
    assert torch.equal(augmented["label"], create_slab()["label"])
    assert torch.equal(slab["image"], create_slab()["image"])
    assert augmented["image"].shape == slab["image"].shape
    assert augmented["image"].dtype == torch.float32
    assert augmented["image"].min() >= -1e-6


def test_lesions_darken_both_zones_and_cross_the_labels_edge():
    slab = create_slab() | {"image": torch.ones(2, 96, 80, 4)}
    transform = transforms.RandLesiond(1, spacing=0.85).set_random_state(0)
    images = torch.stack([transform(slab)["image"] for _ in range(40)])
    assert (images[:, 1] == 1).all()
    darkening = (1 - images[:, 0, ..., 1]).numpy()
    pz, tz = slab["label"][..., 0].numpy() > 0
    assert np.mean(darkening[:, pz].max(1) > 0.2) > 0.4
    assert np.mean(darkening[:, tz].max(1) > 0.2) > 0.2
    # Rows 54 and 55 are the last inside the PZ and the first behind it.
    reaches_capsule = darkening[:, 30:60, 54].max(1) > 0.2
    assert np.mean(darkening[reaches_capsule, 30:60, 55].max(1) > 0.1) > 0.6


def test_other_keys_are_augmented():
    slab = create_slab()
    augmented = transforms.RandWarpd(1, 4, keys=["t2", "zones"])({"t2": slab["image"], "zones": slab["label"]})
    assert augmented.keys() == {"t2", "zones"}
    assert not torch.equal(augmented["zones"], slab["label"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("create_transform", SPATIAL + INTENSITY)
def test_a_gpu_gives_the_same_result(create_transform):
    on_cpu, on_gpu = (create_transform(prob=1).set_random_state(1)(create_slab(name)) for name in ("cpu", "cuda"))
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=1e-3, rtol=1e-3)
