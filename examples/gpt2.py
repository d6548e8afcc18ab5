"""Fine-tune distilgpt2, written as a plain NumPy class. Install `autotape[examples]` first.

It loads the published weights, checks a gradient against JAX's, trains compiled until the loss has
halved, and resumes from a checkpoint bit for bit. The model is Hugging Face's, under Apache 2.0.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import autotape as at

MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
TEXT = """
The keeper of the tide tables lived above the ferry office. Each morning she read the gauge on the
harbour wall, wrote the height in green ink, and compared it with the height that she had promised
a year before. When the two differed she did not blame the sea. She went back through her sums,
one line at a time from the last to the first, and asked of each number how much it had added to
the error. Then she moved every number a little, in the direction that would have helped, and put
the kettle on. The pilots said that her tables grew better every winter. She said that the method
was only bookkeeping, and that anyone could do it who was willing to write everything down.
""".strip().replace("\n", " ")

Weights = dict[str, Any]


class Layer:
    """A weight and a bias, from the entries `name.weight` and `name.bias`."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.weight, self.bias = weights[f"{name}.weight"], weights[f"{name}.bias"]


class Linear(Layer):
    def __call__(self, x: Any) -> Any:
        return x @ self.weight + self.bias


class Norm(Layer):
    def __call__(self, x: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        spread = np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        return centred / spread * self.weight + self.bias


class Block:
    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        self.heads = heads
        self.norms = [Norm(weights, f"{name}.ln_{i}") for i in (1, 2)]
        self.split, self.merge = (Linear(weights, f"{name}.attn.c_{x}") for x in ("attn", "proj"))
        self.widen, self.narrow = (Linear(weights, f"{name}.mlp.c_{x}") for x in ("fc", "proj"))

    def attend(self, x: Any) -> Any:
        batch, length, width = x.shape
        parts = self.split(x).reshape(batch, length, 3, self.heads, -1)
        queries, keys, values = parts.transpose(2, 0, 3, 1, 4)
        scores = queries @ keys.swapaxes(-1, -2) / (width // self.heads) ** 0.5
        scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)
        return self.merge((shares @ values).swapaxes(1, 2).reshape(x.shape))

    def __call__(self, x: Any) -> Any:
        x = x + self.attend(self.norms[0](x))
        h = self.widen(self.norms[1](x))
        return x + self.narrow(0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3))))


class GPT2:
    """It runs on ndarrays as it stands, and trains when its weights are variables."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.words, self.places = weights["wte.weight"], weights["wpe.weight"]
        self.blocks = [Block(weights, f"h.{i}", config["n_head"]) for i in range(config["n_layer"])]
        self.norm = Norm(weights, "ln_f")

    def loss(self, tokens: Any) -> Any:
        """The mean surprise, in nats, at each token of some rows, given the tokens before it."""
        given, wanted = tokens[:, :-1], tokens[:, 1:]
        x = self.words[given] + self.places[: given.shape[1]]
        for block in self.blocks:
            x = block(x)
        logits = self.norm(x) @ self.words.T
        logits = logits - logits.max(-1, keepdims=True)
        chosen = np.take_along_axis(logits, wanted[..., None], -1)[..., 0]
        return np.mean(np.log(np.exp(logits).sum(-1)) - chosen)


class Trainer:
    def __init__(self, weights: Weights, config: dict[str, Any], rate: float = 1e-4) -> None:
        self.model = GPT2({name: at.Variable(x) for name, x in weights.items()}, config)
        self.variables = at.variables(self.model)
        self.optimizer = at.optim.Adam(rate)
        self.state = {"model": self.variables, "optimizer": self.optimizer}

    @at.function
    def step(self, tokens: Any) -> Any:
        with at.GradientTape() as tape:
            loss = self.model.loss(tokens)
        self.optimizer.apply_gradients([(tape.gradient(loss, self.variables), self.variables)])
        return loss


def load(source: str) -> tuple[Weights, dict[str, Any], Callable[[str], list[int]]]:
    """The weights, the settings and the tokenizer, from a folder or a name on the model hub."""
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    folder = Path(
        source if Path(source).is_dir() else snapshot_download(source, allow_patterns=FILES)
    )
    config, stored, tokenizer = (folder / name for name in FILES)
    weights = {
        name.removeprefix("transformer."): x
        for name, x in at.io.load(stored).items()
        if x.ndim in (1, 2)  # the others are attention's fixed masks
    }
    encode = Tokenizer.from_file(str(tokenizer)).compile().encode
    return weights, json.loads(config.read_bytes()), lambda text: list(encode(text).ids)


def in_rows(ids: list[int], length: int = 64) -> np.ndarray:
    """Rows in which `length` tokens each predict the next; a shorter text makes one row."""
    if len(ids) < 2:
        raise SystemExit("the text needs at least two tokens")
    length = min(length, len(ids) - 1)
    return np.lib.stride_tricks.sliding_window_view(np.array(ids), length + 1)[::length].copy()


def error_against_jax(weights: Weights, config: dict[str, Any], tokens: np.ndarray) -> float:
    """The largest difference in any weight's gradient, relative to that gradient's norm."""
    import jax

    def loss(weights: Weights, tokens: np.ndarray) -> Any:
        return GPT2(weights, config).loss(tokens)

    ours = at.grad(loss)(weights, tokens)
    theirs = jax.jit(jax.grad(at.graph.to_jax(loss)))(weights, tokens)
    return max(np.linalg.norm(g - theirs[name]) / np.linalg.norm(g) for name, g in ours.items())


def fine_tune(trainer: Trainer, tokens: np.ndarray, most_steps: int = 200) -> list[float]:
    losses: list[float] = []
    while not losses or losses[-1] > losses[0] / 2:
        if len(losses) == most_steps:
            raise SystemExit(f"the loss has not halved in {most_steps} steps")
        losses.append(float(trainer.step(tokens)))
        print(f"step {len(losses)}: loss {losses[-1]:.4f}", flush=True)
    return losses


def resumes_exactly(first: Trainer, second: Trainer, tokens: np.ndarray) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        at.io.save(path := Path(folder, "run.safetensors"), first.state)
        at.io.restore(path, second.state)
    losses = [[float(trainer.step(tokens)) for _ in range(2)] for trainer in (first, second)]
    pairs = zip(first.variables.values(), second.variables.values())
    return losses[0] == losses[1] and all(np.array_equal(a, b) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the model hub")
    parser.add_argument("--text", type=Path, help="a UTF-8 file; its first 512 tokens are used")
    options = parser.parse_args()
    text = options.text.read_text("utf-8-sig") if options.text else TEXT
    weights, config, encode = load(options.model)
    tokens = in_rows(encode(text)[:513])
    print(f"loss in plain NumPy: {GPT2(weights, config).loss(tokens):.4f}")
    error = error_against_jax(weights, config, tokens)
    print(f"worst relative difference from JAX's gradients: {error:.1e}")
    fine_tune(trainer := Trainer(weights, config), tokens)
    is_exact = resumes_exactly(trainer, Trainer(weights, config), tokens)
    print(f"a resumed run matches bit for bit: {is_exact}")
    if not (error < 1e-3 and is_exact):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
