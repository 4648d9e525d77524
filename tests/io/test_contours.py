import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from crfi_monai.io.contours import compute_ring_area, fill_rings, join_with_keyholes, trace_contours

SHAPE = (9, 11)


def compute_winding_numbers(ring, shape):
    """Return the winding number of `ring` around each pixel centre, offset slightly so that none is on an edge."""
    points = np.add.outer(np.arange(shape[0]), 1j * np.arange(shape[1])) + 0.013 + 0.007j
    vertices = ring @ [1, 1j] - points[..., None]
    return np.round(np.angle(np.roll(vertices, -1, -1) / vertices).sum(-1) / (2 * np.pi))


@given(arrays(bool, SHAPE), st.none() | arrays(float, SHAPE, elements=st.floats(0, 1)))
def test_keyhole_rings_enclose_exactly_the_mask(mask, probability):
    components = trace_contours(mask, probability)
    keyhole_rings = [join_with_keyholes(rings) for rings in components]
    assert np.array_equal(
        sum((np.abs(compute_winding_numbers(ring, SHAPE)) for ring in keyhole_rings), np.zeros(SHAPE)), mask
    )
    assert np.array_equal(fill_rings(keyhole_rings, SHAPE), mask)
    assert np.array_equal(fill_rings([ring for rings in components for ring in rings], SHAPE), mask)


def test_probabilities_locate_the_contour_between_pixels():
    radius = np.hypot(*(np.indices((30, 30)) - 14.3))
    probability = 1 / (1 + np.exp(radius - 9.2))
    ((ring,),) = trace_contours(probability > 0.5, probability)
    ((stepped_ring,),) = trace_contours(probability > 0.5)
    error, stepped_error = (np.abs(np.hypot(*(points - 14.3).T) - 9.2).mean() for points in (ring, stepped_ring))
    assert error < 0.05 < 0.15 < stepped_error
    assert abs(compute_ring_area(ring) / (np.pi * 9.2**2) - 1) < 0.01


def test_ring_is_clipped_to_the_array():
    square = np.array([[-5, -5], [-5, 3.5], [20, 3.5], [20, -5]])
    assert np.array_equal(fill_rings([square], SHAPE), np.indices(SHAPE)[1] < 4)
