import numpy as np
import torch

from crfi_monai.training.clicks import iterate_held_out_sessions, train_click_net


def test_the_click_network_trains_on_held_out_cases_only(demo, model):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sessions = list(iterate_held_out_sessions(demo.directory / "phantoms", [model], 1, random))
    assert len(sessions) == 2
    network = train_click_net(sessions, 20, random)
    assert all(parameter.grad.any() and parameter.isfinite().all() for parameter in network.parameters())
