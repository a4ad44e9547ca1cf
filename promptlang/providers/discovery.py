"""Asks models about themselves before a run, if the prompt has a use for the answer."""

import asyncio
import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from promptlang.document import Prompt
from promptlang.engine import RunInputs
from promptlang.host.protocols import Model

logger = logging.getLogger("promptlang")

_USES_WINDOW = re.compile(rb"""\.context\b|\[["']context["']\]|compactor""")
_LONGEST_WAIT = 1.5


async def informed(inputs: RunInputs, prompt: Prompt, models: Mapping[str | None, Model]) -> RunInputs:
    """The inputs with what the models' `discover` finds. Without a window, the provider reports overflows."""
    roles = prompt.frontmatter.models
    every = _USES_WINDOW.search(prompt.body) is not None
    demanding = [label for label, role in roles.items() if role.min_context or role.thinking is not None]
    wanted = models.values() if every else [models.get(label, models.get(None)) for label in demanding]
    asks = {id(model): ask for model in wanted if (ask := getattr(model, "discover", None))}
    if not asks:
        return inputs
    tries = (asyncio.wait_for(ask(), _LONGEST_WAIT) for ask in asks.values())
    for error in filter(None, await asyncio.gather(*tries, return_exceptions=True)):
        logger.debug("a model's discover failed with %s", type(error).__name__)
    return replace(
        inputs,
        default_model=models[None].info if None in models else None,
        roles={role: model.info for role, model in models.items() if role is not None},
    )
