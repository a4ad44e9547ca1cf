"""Lets outside agents answer a run's model requests, in bounded batches."""

from promptlang.dispatch.dispatcher import Dispatcher
from promptlang.dispatch.shapes import DispatchError, Refused

__all__ = ["DispatchError", "Dispatcher", "Refused"]
