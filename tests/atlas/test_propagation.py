import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from benchmarks.atlas import features
from crfi_monai.atlas.propagation import Propagation
from crfi_monai.atlas.sparse_coding import solve_non_negative_lasso


@given(seed=st.integers(0, 999), atom_count=st.integers(1, 20), penalty=st.sampled_from([1e-4, 0.1, 2.0]))
def test_solver_agrees_with_scikit_learn(seed, atom_count, penalty):
    random = np.random.default_rng(seed)
    dictionaries, targets = random.normal(0.3, 1, (3, atom_count, 30)), random.normal(0.3, 1, (3, 30))
    codes = solve_non_negative_lasso(
        torch.from_numpy(dictionaries), torch.from_numpy(targets), penalty, sweep_count=300
    )
    for code, dictionary, target in zip(codes, dictionaries, targets, strict=True):
        # scikit-learn averages the squared error over the 30 rows.
        lasso = Lasso(penalty / 30, positive=True, fit_intercept=False, tol=1e-12, max_iter=100_000).fit(
            dictionary.T, target
        )
        np.testing.assert_allclose(code, lasso.coef_, atol=1e-5)


def test_features_correct_misregistered_atlases_where_they_disagree():
    torch.manual_seed(0)
    maps = torch.zeros(3, 50, 50, 5)
    maps[0], maps[1, 15:35, 28:34], maps[2, 15:35, 15:28] = torch.rand(50, 50, 5), 1, 1
    propagation = Propagation(features.extract_intensity_patches)
    step = propagation.stride[0]
    atlases = torch.stack(
        [
            maps.roll(shift, (1, 2))
            for shift in ((step, step), (step, step), (-step, -step), (step, -step), (-step, step))
        ]
    )
    assert (atlases[:, 1:].mean(0) - maps[1:]).abs().max() > 0.5
    torch.testing.assert_close(propagation(maps[0], atlases), maps[1:], atol=0.02, rtol=0)
    assert torch.equal(Propagation(lambda _: pytest.fail("nothing is disputed"))(maps[0], atlases[:2]), atlases[0, 1:])


@pytest.mark.parametrize(
    "extract", [features.extract_haar, features.extract_hog, features.extract_lbp, features.extract_intensity_patches]
)
def test_hand_crafted_features_are_translation_equivariant(extract):
    torch.manual_seed(0)
    image = torch.rand(50, 44, 3)
    signatures = extract(image)
    torch.testing.assert_close(extract(image[5:])[:, 20, 22], signatures[:, 25, 22], atol=1e-4, rtol=0)
    assert (signatures[:, 25, 22] - signatures[:, 20, 22]).abs().max() > 0.01
