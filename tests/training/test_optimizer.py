import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ignite.engine import Engine
from monai.engines import default_prepare_batch
from monai.inferers import SimpleInferer

from crfi_monai.training import MuonAdamW, WeightAverage
from crfi_monai.training.optimizer import orthogonalize

OPTIONS = {"lr": 0.01, "weight_decay": 0.1}


@given(rows=st.integers(16, 48), width=st.integers(4, 9), scale=st.floats(1e-3, 1e3), seed=st.integers(0, 99))
def test_singular_values_come_near_one_and_directions_stay(rows, width, scale, seed):
    matrix = scale * torch.randn(rows, width * rows, generator=torch.Generator().manual_seed(seed))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    result = orthogonalize(matrix).float()
    assert torch.linalg.matrix_norm(result - left @ right, 2) < 0.4


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_move_as_under_torchs_muon_and_the_rest_as_under_adamw(layout):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(16, 24, 3).to(memory_format=layout)
    start = convolution.weight.detach().flatten(1).clone()
    matrix, bias = torch.nn.Parameter(start.clone()), copy.deepcopy(convolution.bias)
    optimizers = [
        MuonAdamW(convolution.parameters(), **OPTIONS),
        torch.optim.Muon([matrix], adjust_lr_fn="match_rms_adamw", **OPTIONS),
        torch.optim.AdamW([bias], **OPTIONS),
    ]
    for _ in range(4):
        convolution.weight.grad, convolution.bias.grad = (
            torch.randn_like(convolution.weight),
            torch.randn_like(convolution.bias),
        )
        matrix.grad, bias.grad = convolution.weight.grad.flatten(1).clone(), convolution.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (convolution.weight.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()
    torch.testing.assert_close(convolution.bias, bias)


def test_a_training_ends_on_the_moving_average_of_the_weights_with_their_own_statistics():
    convolution, normalization, seen = torch.nn.Conv1d(1, 1, 1, bias=False), torch.nn.BatchNorm1d(1), []
    torch.nn.init.ones_(convolution.weight)
    images = torch.tensor([[[1.0, 2.0, 3.0]]])

    def step(engine, batch):
        seen.append(convolution.weight.item())
        convolution.weight.data.fill_(batch["weight"])
        engine.network(images)

    trainer = Engine(step)
    trainer.network, trainer.inferer = torch.nn.Sequential(convolution, normalization), SimpleInferer()
    trainer.data_loader = [{"image": images, "weight": weight} for weight in (8.0, 0.0)]
    trainer.prepare_batch, trainer.state.device = default_prepare_batch, "cpu"
    WeightAverage(share=0.5).attach(trainer)
    trainer.run(trainer.data_loader, max_epochs=2)
    assert seen == [1, 8, 0, 8]
    assert convolution.weight.item() == ((8 / 2 + 8) / 2) / 2 == 3
    assert (normalization.running_mean.item(), normalization.running_var.item()) == pytest.approx((6, 9))
    assert normalization.momentum == 0.1
