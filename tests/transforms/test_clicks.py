import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.cases import load_unseen_cases
from benchmarks.clicks import compute_dice_by_clicks
from crfi_monai import InputError
from crfi_monai.bundles import get_shipped_bundle, load_model
from crfi_monai.data.annotator import simulate_click
from crfi_monai.transforms import ApplyClicksd, ToNativeGridd
from crfi_monai.transforms.clicks import Click, read_clicks
from tests.support import reorient_volume

NAMES = ["background", "pz", "tz"]


@pytest.fixture(scope="module")
def click_model():
    return load_model(use_click=True)


def build_request(clicks):
    return {name: [list(click.voxel) for click in clicks if click.label == label] for label, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def reoriented(real_scan, click_model):
    scan = reorient_volume(real_scan, [2, 0, 1], [-1, 1, -1])
    return scan, click_model.run_network(scan)


@settings(max_examples=5)
@given(seed=st.integers(0, 1000), label=st.integers(0, 2), anywhere=st.booleans())
def test_the_clicked_voxel_follows_and_far_ones_stay(click_model, reoriented, seed, label, anywhere):
    scan, first = reoriented
    before = click_model.postprocess(first)["pred"][0]
    voxel = np.random.default_rng(seed).choice(np.argwhere((before != label) & ((before > 0) | anywhere)))
    after = click_model.postprocess(first | build_request([Click(voxel.tolist(), label)]))["pred"][0]
    distances = np.linalg.norm((np.argwhere(after != before) - voxel) * scan.spacing, axis=1)
    assert after[tuple(voxel)] == label
    assert len(distances) > 1
    assert distances.max() < 30


def test_simulated_clicks_improve_every_real_case(data, click_model):
    curves = np.array([compute_dice_by_clicks(click_model, scan, labels) for scan, labels in load_unseen_cases(data)])
    gains = curves[:, [5, 10]] - curves[:, :1]
    assert gains.shape == (7, 2)
    assert gains.min() > 0
    assert (gains.mean(0) > [0.025, 0.04]).all()


def test_a_click_reaches_the_neighbouring_slices(click_model, real_scan):
    first = click_model.run_network(real_scan)
    before = click_model.postprocess(first)["pred"][0]
    index = int(np.median(np.nonzero(before)[2]))
    voxel = [*np.argwhere(before[..., index] == 2)[40].tolist(), index]
    after = click_model.postprocess(first | {"pz": [voxel]})["pred"][0]
    assert ((after == 1) & (before != 1)).any((0, 1))[index - 1 : index + 2].all()


def test_clicks_correct_a_label_set_with_further_classes(click_model, reoriented):
    _, data = reoriented
    background, pz, tz = data["pred"]
    urethra = tz * (torch.arange(len(tz)) == len(tz) // 2)[:, None, None]
    probabilities = torch.stack([background, urethra, tz - urethra, pz])
    voxel = np.argwhere(click_model.postprocess(data)["pred"][0] == 2)[2000].tolist()
    weights = get_shipped_bundle() / "models/clicks.safetensors"
    expected = ApplyClicksd(weights)(data | {"pz": [voxel]})["pred"]
    result = ApplyClicksd(weights, ["urethra", "tz", "pz"])(data | {"pred": probabilities, "pz": [voxel]})
    torch.testing.assert_close(result["pred"][3], expected[1])
    torch.testing.assert_close(result["pred"][1:3].sum(0), expected[2])
    mask = ToNativeGridd()(result)["pred"][0]
    assert mask[tuple(voxel)] == 3
    assert np.unique(mask).tolist() == [0, 1, 2, 3]


def test_requests_of_slicer_and_ohif():
    slicer = {"pz": [[1, 2, 3]], "tz": [], "background": [[4.2, 5, 6]], "label": "pz", "device": ["cpu"]}
    assert read_clicks(slicer, (9, 9, 9)) == [Click((1, 2, 3), 1), Click((4, 5, 6), 0)]
    assert read_clicks({"TZ (transition zone)": [[1, 1, 1]]}, (9, 9, 9)) == [Click((1, 1, 1), 2)]
    assert read_clicks({"label": "tz", "foreground": [[1, 1, 1]]}, (9, 9, 9)) == [Click((1, 1, 1), 2)]


@pytest.mark.parametrize(
    ("request_body", "cause"),
    [
        ({"pz": [[9, 0, 0]]}, "outside the image"),
        ({"pz": [[-1, 0, 0]]}, "outside the image"),
        ({"lesion": [[1, 1, 1]]}, "no label 'lesion'"),
        ({"pz": [1, 2, 3]}, "Cannot read"),
        ({"pz": [[1, 1, 1]], "tz": [[1, 1, 1]]}, "two labels"),
        ({"pz": np.argwhere(np.ones((9, 9, 9))).tolist()}, "over the limit"),
    ],
)
def test_bad_clicks_are_refused(request_body, cause):
    with pytest.raises(InputError, match=cause):
        read_clicks(request_body, (9, 9, 9))


def test_the_annotator_clicks_in_the_middle_of_the_largest_error():
    reference, predicted = np.zeros((2, 30, 30, 5), np.uint8)
    reference[2:13, 2:13, 1], predicted[20:25, 20:25, 3] = 1, 2
    assert simulate_click(predicted, reference, (1, 1, 3)) == Click((7, 7, 1), 1)
    assert simulate_click(reference, reference, (1, 1, 3)) is None
