"""The monitors that users open: the executor, profiles and checks. Counters are read here."""
