from autotape._core.tensor cimport node_if_any
