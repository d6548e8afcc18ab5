from autotape._core.execute cimport execute
