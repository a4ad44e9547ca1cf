"""What an activity's worker may fetch: the sections that it can see, and the store's files."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from promptlang.dispatch.shapes import DispatchError
from promptlang.document import Prompt, Section, visible
from promptlang.engine import Store, StoreError
from promptlang.engine.paths import path_rule

FILE = "store:"
# A store may be a whole checkout. Files past these can still be fetched by name.
MOST_FILES_LISTED = 100


class Resources:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._by_line: dict[int | None, Section] = {each.line: each for each in prompt.walk()}

    def names(self, line: int | None, store: Store) -> list[str]:
        """The resources of an activity whose section starts at this line."""
        return [*self._sections(line), *(FILE + path for path in islice(_files(store), MOST_FILES_LISTED))]

    def read(self, name: str, line: int | None, store: Store) -> str:
        if section := self._sections(line).get(name):
            return self._prompt.content(section)
        path = name.removeprefix(FILE)
        try:
            if name.startswith(FILE) and path_rule(path) is None and store.kind(path) == "file":
                return store.read(path)
        except StoreError as error:
            raise DispatchError(f"cannot read {name!r:.200}: {error}") from None
        known = ", ".join(self.names(line, store)) or "none"
        raise DispatchError(f"the activity has no resource {name!r:.200}. It has: {known:.2000}")

    def _sections(self, line: int | None) -> dict[str, Section]:
        return {each.heading: each for each in visible(self._by_line.get(line, self._prompt.head))}


def _files(store: Store) -> Iterator[str]:
    """The paths of the files, those nearest the root first."""
    folders = deque([""])
    while folders:
        folder = folders.popleft()
        with suppress(StoreError):
            for name, kind in sorted(store.children(folder).items()):
                path = f"{folder}/{name}" if folder else name
                if kind == "file":
                    yield path
                else:
                    folders.append(path)
