"""Pickles name modules, so those that a release wrote must go on existing."""

import pickle
from pathlib import Path

import numpy as np

import autotape as at
from tests.oracle import assert_close


def test_the_pickles_of_the_first_release_open():
    stored = pickle.loads((Path(__file__).parent / "fixtures" / "objects-1.pickle").read_bytes())
    assert stored["function"](1.0) == np.sin(1.0)
    assert stored["tensor"].tolist() == [3]
    assert stored["generator"].uniform() == at.random.Generator(7).uniform()
    stored["optimizer"].apply_gradients([(np.ones(2), stored["variable"])])
    assert_close(stored["variable"], np.array([0.8, 1.8]), 1e-6)
