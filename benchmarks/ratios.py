"""The ten workloads as ratios of times, from one run of `compare.py`, and their chart."""

import argparse
from statistics import geometric_mean

import compare
import workloads
from timing import as_in_a_notebook

TOOLS = ["torch", "autotape", "autotape-numpy", "autotape-native", "jax-jit"]
RATIOS = {
    "eager ÷ PyTorch": ("autotape", "torch", "best"),
    "native ÷ jax.jit": ("autotape-native", "jax-jit", "best"),
    "first calls, native ÷ jax.jit": ("autotape-native", "jax-jit", "first"),
    "numpy ÷ eager": ("autotape-numpy", "autotape", "best"),
}


def draw(ratios: dict[str, dict[str, float]], path: str) -> None:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(8, 3.4), sharey=True, layout="constrained")
    for panel, (title, column) in zip(panels, ratios.items()):
        colours = ["#2a6f97" if ratio <= 1 else "#c8553d" for ratio in column.values()]
        panel.bar_label(panel.barh([*column], [*column.values()], color=colours), fmt=" %.2f")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=title, xlabel="ratio of times (lower is faster)", xlim=(0, 2.6))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110)


def main(chart: str | None = None, rounds: int = 7) -> None:
    as_in_a_notebook()
    print("| Workload |", " | ".join([f"{tool} (ms)" for tool in TOOLS] + [*RATIOS]), "|")
    print("|---" * (1 + len(TOOLS) + len(RATIOS)) + "|")
    ratios: dict[str, dict[str, float]] = {title: {} for title in RATIOS}
    for build in workloads.ALL:
        times, name = compare.measure(build, TOOLS, rounds), build.__name__
        for title, (ours, theirs, kind) in RATIOS.items():
            ratios[title][name] = times[ours][kind] / times[theirs][kind]
        cells = [f"{times[tool]['best'] * 1e3:.3g}" for tool in TOOLS]
        cells += [f"{column[name]:.2f}" for column in ratios.values()]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    means = [f"{geometric_mean(column.values()):.2f}" for column in ratios.values()]
    print("| Geometric mean |" + " |" * len(TOOLS), " | ".join(means), "|")
    if chart:
        draw(ratios, chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", help="also draw the ratios in this image file")
    parser.add_argument("--rounds", type=int, default=7)
    main(**vars(parser.parse_args()))
