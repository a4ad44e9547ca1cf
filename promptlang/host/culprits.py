"""Logs the unexpected exceptions of models and tools."""

import asyncio
import logging

from promptlang.engine import StoreError

logger = logging.getLogger("promptlang")


def report(error: BaseException, culprit: str) -> None:
    """Log an unexpected exception, but let through what a dropped effect raises because it was dropped."""
    task = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError | StoreError) and task is not None and task.cancelling():
        raise error
    logger.error("%s raised an exception", culprit, exc_info=error)
