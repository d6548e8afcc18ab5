"""An Adam step of distilgpt2 (`examples/gpt2.py`), beside the same model in JAX and PyTorch."""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import optax
import torch
from torch.nn import functional

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py")))
RATE, ROUNDS = 1e-4, 7


def loss(lib: Any, w: dict[str, Any], config: dict[str, Any], tokens: Any) -> Any:
    """With each library's own layers."""

    def layer(function: Callable[..., Any], name: str, x: Any) -> Any:
        return function(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(name: str, x: Any) -> Any:
        return layer(lambda x, weight, bias: x @ weight + bias, name, x)

    x = lib.embed(tokens[:, :-1], w["wte.weight"]) + w["wpe.weight"][: tokens.shape[1] - 1]
    for name in (f"h.{i}" for i in range(config["n_layer"])):
        parts = linear(f"{name}.attn.c_attn", layer(lib.norm, f"{name}.ln_1", x))
        parts = parts.reshape(*x.shape[:2], 3, config["n_head"], -1)
        attended = lib.attend(*[parts[:, :, i] for i in range(3)]).reshape(x.shape)
        x = x + linear(f"{name}.attn.c_proj", attended)
        h = lib.gelu(linear(f"{name}.mlp.c_fc", layer(lib.norm, f"{name}.ln_2", x)))
        x = x + linear(f"{name}.mlp.c_proj", h)
    return lib.surprise(layer(lib.norm, "ln_f", x) @ w["wte.weight"].T, tokens[:, 1:])


JAX = SimpleNamespace(
    embed=lambda ids, table: table[ids],
    norm=lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    attend=lambda *xs: jax.nn.dot_product_attention(*xs, is_causal=True),
    gelu=jax.nn.gelu,
    surprise=lambda x, ids: optax.softmax_cross_entropy_with_integer_labels(x, ids).mean(),
)
TORCH = SimpleNamespace(
    embed=functional.embedding,
    norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    attend=lambda *xs: functional.scaled_dot_product_attention(
        *[x.transpose(1, 2) for x in xs], is_causal=True
    ).transpose(1, 2),
    gelu=lambda x: functional.gelu(x, approximate="tanh"),
    surprise=lambda x, ids: functional.cross_entropy(x.flatten(0, 1), ids.flatten()),
)


def on_jax(weights: Any, config: Any, tokens: Any) -> Callable[[], float]:
    optimizer, w = optax.adam(RATE), jax.tree.map(jnp.array, weights)
    state = [w, optimizer.init(w)]

    def update(w: Any, moments: Any, tokens: Any) -> Any:
        value, gradient = jax.value_and_grad(lambda w: loss(JAX, w, config, tokens))(w)
        changes, moments = optimizer.update(gradient, moments)
        return value, optax.apply_updates(w, changes), moments

    compiled = jax.jit(update, donate_argnums=(0, 1))

    def step() -> float:
        value, *state[:] = jax.block_until_ready(compiled(*state, tokens))
        return float(value)

    return step


def on_torch(weights: Any, config: Any, tokens: Any) -> Callable[[], float]:
    w = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
    optimizer = torch.optim.Adam(w.values(), RATE)

    def step() -> float:
        optimizer.zero_grad()
        (value := loss(TORCH, w, config, torch.tensor(tokens))).backward()
        optimizer.step()
        return value.item()

    return step


def main(source: str = example.MODEL) -> None:
    weights, config, encode = example.load(source)
    tokens = example.in_rows(encode(example.TEXT))
    trainer = example.Trainer(weights, config, RATE)
    steps = {
        "autotape": lambda: float(trainer.step(tokens)),
        "jax.jit": on_jax(weights, config, tokens),
        "PyTorch": on_torch(weights, config, tokens),
    }
    best = dict.fromkeys(steps, float("inf"))
    for _ in range(2 + ROUNDS):  # the first two compile
        losses = []
        for name, step in steps.items():
            time.sleep(0.2)
            start = time.perf_counter()
            losses.append(step())
            best[name] = min(best[name], time.perf_counter() - start)
        assert max(losses) - min(losses) < 0.01 * losses[0], losses
    print(f"{tokens[:, 1:].size} tokens a step")
    for name, seconds in best.items():
        print(f"{name:<10}{seconds:6.2f} s   autotape ÷ this {best['autotape'] / seconds:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
