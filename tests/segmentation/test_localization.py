import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crfi_monai.errors import InputError
from crfi_monai.segmentation.localization import GlandLocalizer


def predict_intensity(image, indices):
    """Stands in for a network whose one foreground probability is the intensity."""
    return {index: image[..., index] for index in indices}


@given(corner=st.tuples(st.integers(0, 100), st.integers(0, 100), st.integers(0, 10)), length=st.integers(5, 90))
def test_the_window_grows_over_parts_between_the_searched_slices(corner, length):
    image = np.zeros((1, 200, 120, 25), np.float32)
    x, y, z = corner
    image[:, x : x + 10, y : y + 10, z : z + 9] = 1
    image[:, x : x + length, y : y + 3, z + 4] = 1
    probabilities = GlandLocalizer(window=32).predict_probabilities(image, predict_intensity)
    assert np.array_equal(probabilities[1:], image)
    assert np.array_equal(probabilities[0], 1 - image[0])


def test_each_slice_is_predicted_once_and_only_the_gland_is_mirrored():
    image, predicted = np.zeros((1, 200, 200, 25), np.float32), []
    image[:, 80:120, 80:120, 10:15] = 1

    def predict_slices(crop, indices):
        assert crop.shape[1:3] == (112, 112)
        predicted.extend(indices)
        return predict_intensity(crop, indices)

    GlandLocalizer(window=112).predict_probabilities(image, predict_slices)
    assert sorted(predicted) == sorted([*{*range(0, 25, 3), *range(9, 16)}, *range(10, 15)])


def predict_with_gradient(image, indices):
    """Stands in for a network that is not symmetric, so that mirroring changes its result."""
    return {index: image[..., index] * np.linspace(0.8, 1, image.shape[1])[:, None] for index in indices}


def create_slices(probabilities):
    image = np.zeros((1, 32, 32, len(probabilities)), np.float32)
    image[:, 8:24, 8:24] = probabilities
    return image


def test_only_the_most_uncertain_slices_are_mirrored():
    image = create_slices([0.7, 1, 1, 0.8, 1, 0.9])
    limited, unmirrored, mirrored = (
        GlandLocalizer(window=32, **options).predict_probabilities(image, predict_with_gradient)
        for options in ({"max_mirrored_slices": 2}, {"mirror": False}, {})
    )
    assert not np.allclose(mirrored, unmirrored)
    np.testing.assert_allclose(limited, np.where([1, 0, 0, 1, 0, 0], mirrored, unmirrored))


def test_a_near_tie_in_uncertainty_does_not_change_the_result():
    localizer = GlandLocalizer(window=32, max_mirrored_slices=1)
    first, second = (
        localizer.predict_probabilities(create_slices([0.8 + offset, 1, 0.8]), predict_with_gradient)
        for offset in (-1e-5, 1e-5)
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


@pytest.mark.parametrize("count", [-1, 2.5, "all", True])
def test_an_invalid_number_of_mirrored_slices_is_refused(count):
    with pytest.raises(InputError, match="max_mirrored_slices must be an integer"):
        GlandLocalizer(window=32, max_mirrored_slices=count)


def test_probabilities_have_no_step_at_the_border_of_the_window():
    image = np.full((1, 200, 200, 12), 0.45, np.float32)
    image[:, 90:110, 90:110] = 0.5 + 1e-3
    foreground = GlandLocalizer(window=64).predict_probabilities(image, predict_intensity)[1]
    assert foreground.min() == 0
    assert max(np.abs(np.diff(foreground, axis=axis)).max() for axis in range(3)) < 0.1
