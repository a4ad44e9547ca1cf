"""Turns arguments and settings into a run. `promptlang` exports what is public here."""
