"""Every benchmark in turn, each in a process of its own. Run it with nothing else running."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = [
    "ratios",
    "programs",
    "loops",
    "modes",
    "scaling",
    "memory",
    "training",
    "runtime",
    "guards",
    "adoption",
    "sparse",
    "language_model",
]

if __name__ == "__main__":
    for name in BENCHMARKS:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
