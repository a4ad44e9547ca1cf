"""What the attempts of a run, taken together, have settled and what they have left in doubt."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from promptlang.engine import (
    Dropped,
    Effect,
    Failed,
    ModelFailure,
    ModelReply,
    ModelRequest,
    Outcome,
    ToolFailure,
    ToolRequest,
    events,
)
from promptlang.journal.records import Entry, Key

GIVEN_UP = ToolFailure("the call was cut short and not repeated; it may or may not have taken effect")


@dataclass(slots=True)
class History:
    """`answers` stand, `failed` ones are asked again, and calls `in_doubt` started but never landed.

    `script` is the answers and stops, in order, of the attempt that got furthest with its inputs, and
    `requests` are that attempt's model requests by id.
    """

    answers: dict[Key, Entry] = field(default_factory=dict)
    failed: set[Key] = field(default_factory=set)
    in_doubt: set[Key] = field(default_factory=set)
    script: list[Entry] = field(default_factory=list)
    requests: dict[int, Entry] = field(default_factory=dict)


def history(entries: Iterable[Entry], outcomes: Mapping[int, Outcome | None]) -> History:
    """Read the rows of all attempts, given each one's outcome by its number. Later attempts prevail."""
    past = History()
    places: dict[int, Key] = {}
    for attempt, group in groupby(entries, lambda entry: entry.attempt):
        rows = list(group)
        effects = {row.effect: row for row in rows if row.kind == "effect"}
        last = {row.key.task: row for row in rows if row.key}
        script = []
        for row in rows:
            if row.kind == "stop":
                script.append(row)
            elif isinstance(row.value, events.ToolStarted) and (key := effects[row.effect].key):
                past.in_doubt.add(key)
            elif row.kind == "answer" and (key := row.key) and not isinstance(row.value, Dropped):
                outcome = outcomes.get(attempt) if last[key.task] is row else None
                stands = _stands(row, effects[row.effect].value, outcome)
                # An answer that moved to another key must not be given out under both.
                former = places.pop(origin(row), key)
                if former in past.answers and origin(past.answers[former]) == origin(row):
                    del past.answers[former]
                    past.failed.add(former)
                if stands:
                    past.answers[key], places[origin(row)] = row, key
                    past.failed.discard(key)
                    script.append(row)
                else:
                    past.answers.pop(key, None)
                    past.failed.add(key)
                if stands or row.value != GIVEN_UP:
                    past.in_doubt.discard(key)
        # A stop that the run did not get past is what a resume is there to undo.
        latest = max((row.seq for row in effects.values()), default=0)
        while script and script[-1].kind == "stop" and script[-1].seq > latest:
            script.pop()
        if not _is_prefix(script, past.script):  # else it was cut short while catching up
            past.script = script
            past.requests = {
                row.value.id: row for row in effects.values() if isinstance(row.value, ModelRequest)
            }
        else:
            past.script[: len(script)] = script
    return past


def origin(answer: Entry) -> int:
    """The `seq` of the row at which an answer first landed."""
    return answer.recalled or answer.seq


def billed(entries: Iterable[Entry]) -> Iterator[tuple[Entry, ModelReply | ModelFailure]]:
    """Each try of a model request that was answered, as the row of its request and its answer."""
    requests: dict[int | None, Entry] = {}
    for row in entries:
        if row.kind == "effect":
            requests[row.effect] = row
        elif isinstance(row.value, events.RoundRetried):
            yield requests[row.effect], row.value.failure
        elif isinstance(row.value, ModelReply | ModelFailure) and not (row.recalled or row.reused):
            yield requests[row.effect], row.value


def _stands(row: Entry, effect: Effect, ending: Outcome | None) -> bool:
    """`ending` is the attempt's outcome, if the task asked for nothing after this answer."""
    match row.value:
        case ModelFailure(overflow=overflow):
            # A prompt that got past an overflow compacted its conversation, and must do so again.
            return overflow and not isinstance(ending, Failed)
        case ToolFailure(text):
            by_script = isinstance(effect, ToolRequest) and effect.turn is None
            return not (by_script and isinstance(ending, Failed) and text in ending.message)
    return True


def _is_prefix(script: Sequence[Entry], longer: Sequence[Entry]) -> bool:
    return len(script) < len(longer) and all(
        new.key == old.key and (new.kind == "stop" or origin(new) == origin(old))
        for new, old in zip(script, longer, strict=False)
    )
