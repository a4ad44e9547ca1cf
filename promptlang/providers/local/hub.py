"""Downloads a Hugging Face repository's model as GGUF files."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub

from promptlang.providers.endpoint import RequestFailed
from promptlang.providers.local.convert import DESCRIPTION_FILES, convert, read_description

_PREFERRED = ("Q4_K_M", "Q8_0")
_PART = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")


def fetch(source: str, folder: Path) -> list[Path]:
    """Download into `folder`, and convert if the repository has only safetensors."""
    repo, _, quantization = source.partition(":")
    hub.logging.set_verbosity(logging.ERROR)

    def download(names: list[str]) -> list[Path]:
        with _reported(repo):
            return [Path(hub.hf_hub_download(repo, name, local_dir=folder)) for name in names]

    with _reported(repo):
        info = hub.model_info(repo, timeout=hub.constants.HF_HUB_DOWNLOAD_TIMEOUT)
    names = sorted(file.rfilename for file in info.siblings or ())
    if quantization or any(name.endswith(".gguf") for name in names):
        return download(_choose_gguf(repo, names, quantization))
    weights = [name for name in names if re.fullmatch(r"model[-\w]*\.safetensors", name)]
    if not weights or not set(names).issuperset(DESCRIPTION_FILES):
        raise RequestFailed(f"{repo} holds no GGUF file, and no chat model that can be converted to one")
    description = read_description(repo, download(DESCRIPTION_FILES))  # refuses before the large files
    return [convert(description, download(weights), folder / "model-Q8_0.gguf")]


def _choose_gguf(repo: str, names: list[str], quantization: str) -> list[str]:
    """The parts of the one model that is asked for, or else is the usual choice."""
    models: dict[str, list[str]] = {}
    for name in names:
        if name.endswith(".gguf") and "mmproj" not in name:  # an mmproj file is a model's image encoder
            models.setdefault(_PART.sub("", name), []).append(name)
    if len(models) == 1 and not quantization:
        return models.popitem()[1]
    for wanted in (quantization,) if quantization else _PREFERRED:
        for stem, parts in models.items():
            if re.search(rf"(^|[-_./]){re.escape(wanted)}$", stem, re.IGNORECASE):
                return parts
    raise RequestFailed(
        f"{repo} has no {quantization or ' or '.join(_PREFERRED)} file; name one as local:{repo}:QUANT",
        f"it has {', '.join(models) or 'none'}",
    )


@contextmanager
def _reported(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client lets through those of whichever HTTP library it uses
        detail = f"{type(error).__name__}: {error}"
        if token := hub.get_token():
            detail = detail.replace(token, "[key]")
        raise RequestFailed(f"{repo} could not be downloaded from Hugging Face", detail) from None
