"""Finds mistakes in prompt files without running them."""
