import numpy as np

from crfi_monai import Segmenter
from crfi_monai.bundles import load_model
from crfi_monai.io import read_volume, write_volume
from crfi_monai.segmentation.ensemble import Ensemble
from tests.support import compute_zone_dice


def test_an_ensemble_averages_its_members(model, phantom):
    first = load_model(model)
    models = [first, load_model(spacing=first.settings["spacing"])]
    members = [np.asarray(member.run_network(phantom.scan)["pred"]) for member in models]
    assert not np.allclose(*members, atol=0.1)
    np.testing.assert_allclose(
        Ensemble(models).run_network(phantom.scan)["pred"], (members[0] + members[1]) / 2, atol=1e-6
    )


def test_a_member_on_another_grid_is_resampled_to_the_same_position(model, phantom):
    first, finer = load_model(model), load_model(model, spacing=1.25)
    # The second model has three times the weight, so the result must be close to its own.
    combined = Ensemble([first, *[finer] * 3]).predict(phantom.scan)["pred"][0]
    assert min(compute_zone_dice(combined, finer.predict(phantom.scan)["pred"][0])) > 0.96


def test_the_command_takes_several_models_and_distinguishes_them_from_one(segment, model, phantom, tmp_path):
    write_volume(phantom.scan, tmp_path / "scan.nii")
    assert segment(tmp_path / "scan.nii", "-o", tmp_path / "out", "--model", model).status == 0
    assert np.array_equal(
        read_volume(tmp_path / "out/scan.nii.gz").array, Segmenter([model, model])(phantom.scan).array
    )
    assert "another model" in segment(tmp_path / "scan.nii", "-o", tmp_path / "out").err
