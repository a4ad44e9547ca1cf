"""Feeds a rerun the inputs of one attempt exactly, and finds the first place at which it differs."""

from collections import deque
from collections.abc import Iterable

from promptlang.engine import Effect, Input, ModelRequest, Pending, Stop, Timer, ToolRequest
from promptlang.errors import PromptlangError
from promptlang.journal.effects import Keys
from promptlang.journal.records import Entry
from promptlang.journal.tooluses import KIND, Redo, in_playing_order


class Playback:
    """Show it each `Pending`, and step with what it gives. It raises `Diverged` errors, and does no I/O."""

    def __init__(self, entries: Iterable[Entry], redo: Redo = lambda *use: None) -> None:
        rows = list(entries)
        self._redo = redo
        self._expected = {row.effect: row for row in rows if row.kind == "effect"}
        self._inputs = deque(in_playing_order(rows))
        self._keys = Keys()
        self._seen: set[int] = set()
        self.waiting: dict[int, Effect] = {}

    @property
    def exhausted(self) -> bool:
        return not self._inputs

    def __call__(self, pending: Pending, /) -> list[Input]:
        for effect in pending.effects:
            self.check(effect)
            self.waiting[effect.id] = effect
        for withdrawn in pending.withdrawn:
            self.waiting.pop(withdrawn, None)
        while self._inputs:
            row = self._inputs.popleft()
            if row.effect is None:
                return [Stop()]
            if row.effect not in self._seen:
                raise _absent(self._expected[row.effect].value)
            if row.kind == KIND:
                self._redo(row.effect, row.value["operation"], tuple(row.value["arguments"]))
            elif self.waiting.pop(row.effect, None):
                return [(row.effect, row.value)]
        return []

    def check(self, effect: Effect) -> None:
        """Compare an effect with the recorded one, unless that has been done."""
        if effect.id in self._seen:
            return
        self._seen.add(effect.id)
        key, old = self._keys.key(effect), self._expected.get(effect.id)
        if old is None and self._inputs:
            raise diverged(f"it makes {described(effect)}, which the run did not", effect)
        if old is not None and old.key != key:
            raise diverged(_difference(effect, old.value), effect)

    def check_end(self) -> None:
        """Raise if the rerun has ended without an effect that the run had answered."""
        for row in self._inputs:
            if row.effect is not None and row.effect not in self._seen:
                raise _absent(self._expected[row.effect].value)


def diverged(how: str, effect: Effect | None = None) -> PromptlangError:
    if effect is None:
        return PromptlangError("Diverged", f"the replay diverged at its end: {how}")
    origin = effect.origin
    place = f"task {origin.task}" + (f", section `{origin.section}`" if origin.section else "")
    return PromptlangError("Diverged", f"the replay diverged in {place}: {how}", line=origin.line)


def described(effect: Effect) -> str:
    match effect:
        case ModelRequest():
            return f"round {effect.round} of a model request"
        case ToolRequest():
            return f"a call of {effect.tool}"
        case Timer():
            return f"a wait of {effect.seconds:g} s"
    return f"a call of the section `{effect.heading}`"


def contrast(new: object, old: object) -> str:
    """Show two values from a little before the first character at which they differ."""
    ours, theirs = repr(new), repr(old)
    same = next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
    start = max(same - 30, 0)
    dots = "..." if start else ""
    return f"{dots}{ours[start : start + 100]} where the run had {dots}{theirs[start : start + 100]}"


def _absent(effect: Effect) -> PromptlangError:
    return diverged(f"it does not make {described(effect)}, which the run did", effect)


def _difference(new: Effect, old: Effect) -> str:
    if isinstance(new, ModelRequest) and isinstance(old, ModelRequest):
        for number, (ours, theirs) in enumerate(zip(new.messages, old.messages, strict=False), 1):
            if ours.content != theirs.content:
                return f"message {number} of its request is {contrast(ours.content, theirs.content)}"
    elif isinstance(new, ToolRequest) and isinstance(old, ToolRequest) and new.tool == old.tool:
        return f"it calls {new.tool} with {contrast(new.arguments, old.arguments)}"
    elif described(new) != described(old):
        return f"it makes {described(new)} where the run made {described(old)}"
    return f"it makes {contrast(new, old)}"
