import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from crfi_monai.networks import CRFI
from tests.support.algorithm_2 import run_algorithm_2


@settings(max_examples=100)
@given(
    spatial_dims=st.sampled_from([2, 3]),
    channels=st.tuples(st.sampled_from([1, 3, 16]), st.sampled_from([1, 2, 3, 17])),
    shape=st.sampled_from([(7, 6, 3), (8, 6, 3), (2, 4, 2)]),
    kernel_shape=st.sampled_from([(1, 1, 1), (3, 3, 3), (5, 5, 1), (1, 5, 3), (5, 3, 1), (7, 7, 1)]),
    options=st.fixed_dictionaries(
        {
            "iterations": st.integers(1, 5),
            "distance_sees_q": st.booleans(),
            "depthwise": st.booleans(),
            "return_logits": st.booleans(),
        }
    ),
)
def test_output_and_gradients_equal_algorithm_2(spatial_dims, channels, shape, kernel_shape, options):
    torch.manual_seed(0)
    block = CRFI(spatial_dims, *channels, kernel_shape[:spatial_dims], **options).double()
    inputs = [torch.randn(2, count, *shape[:spatial_dims]).double().requires_grad_() for count in channels]
    actual, expected = block(*inputs), run_algorithm_2(block, *inputs)
    torch.testing.assert_close(actual, expected)
    direction = torch.randn_like(actual)
    gradients = [torch.autograd.grad(y, [*inputs, *block.parameters()], direction) for y in (actual, expected)]
    torch.testing.assert_close(*gradients)
    assert all(gradient.any() for gradient in gradients[0])


def test_defaults_match_the_paper():
    block = CRFI(2, 1, 3)
    assert block.iterations == 5
    assert block.distance.weight.shape == (1, 4, 5, 5)
    assert block.message.weight.shape == (3, 3, 5, 5)


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_torchscript_output_equals_eager_output(spatial_dims):
    block, inputs = CRFI(spatial_dims, 2, 3), [torch.randn(1, count, *[6] * spatial_dims) for count in (2, 3)]
    torch.testing.assert_close(torch.jit.script(block)(*inputs), block(*inputs))


def test_single_channel_output_is_a_sigmoid():
    unary = torch.randn(1, 1, 8, 8)
    torch.testing.assert_close(CRFI(2, 1, 1, zero_init=True)(torch.randn(1, 1, 8, 8), unary), unary.sigmoid())


@pytest.mark.parametrize(
    "options",
    [{"spatial_dims": 1}, {"kernel_size": 4}, {"kernel_size": (5, 4)}, {"kernel_size": (5, 5, 1)}, {"iterations": 0}],
)
def test_error_names_the_invalid_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CRFI(**{"spatial_dims": 2, "in_channels": 1, "out_channels": 3, **options})


@pytest.mark.parametrize(
    ("image_shape", "unary_shape"), [((2, 8, 8), (3, 8, 8)), ((1, 8, 8), (1, 8, 8)), ((1, 8, 1), (3, 8, 8))]
)
def test_mismatched_shapes_are_rejected(image_shape, unary_shape):
    with pytest.raises(ValueError, match="expects an image"):
        CRFI(2, 1, 3)(torch.zeros(1, *image_shape), torch.zeros(1, *unary_shape))
