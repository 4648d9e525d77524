"""A literal implementation of the CRFI: the reference for the tests and the benchmark."""

import torch


def run_algorithm_2(block, image, unary):
    """Run Algorithm 2 of Cao 2020 line by line, with Eq. 6 for `d` if `block.distance_sees_q`."""

    def activate(logits):
        return torch.sigmoid(logits) if logits.shape[1] == 1 else torch.softmax(logits, 1)

    q = activate(unary)
    for _ in range(block.iterations):
        d = block.distance(torch.cat([image, q], 1)) if block.distance_sees_q else block.distance(image)
        s = torch.exp(-(d**2))
        p = s * block.message(q)
        q_tilde = unary - p
        q = activate(q_tilde)
    return q_tilde if block.return_logits else q
