"""The journal of runs: a SQLite log of their inputs, effects, answers and events."""
