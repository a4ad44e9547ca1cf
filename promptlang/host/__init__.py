"""Performs the effects of a run on asyncio."""
