"""The language-model example, on a tiny model with random weights."""

import numpy as np
import pytest

from examples import gpt2

CONFIG = {"n_layer": 2, "n_head": 2}
TOKENS = gpt2.in_rows(list(np.random.default_rng(0).integers(11, size=13)), 6)


@pytest.fixture(scope="module")
def weights():
    block = {
        "ln_1": (8,), "ln_2": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8),
        "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8),
    }  # fmt: skip
    layers = {f"h.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    shapes = {"wte.weight": (11, 8), "wpe.weight": (9, 8)}
    for name, shape in (layers | {"ln_f": (8,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}


def test_its_gradient_is_that_of_jax(weights):
    assert gpt2.error_against_jax(weights, CONFIG, TOKENS) < 1e-4


def test_it_trains_from_the_plain_loss_and_resumes(weights):
    first, second = (gpt2.Trainer(weights, CONFIG, 0.02) for _ in range(2))
    losses = gpt2.fine_tune(first, TOKENS)
    assert losses[0] == pytest.approx(gpt2.GPT2(weights, CONFIG).loss(TOKENS), 1e-5)
    assert len(first.variables) == len(weights)
    assert gpt2.resumes_exactly(first, second, TOKENS)
