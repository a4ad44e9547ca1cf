"""What a scope is given by reference, and what it is charged."""

import json
import random

import pytest

from promptlang.dispatch.references import Composer, Sections
from promptlang.engine import Message, OfferedTool, ToolCall

RULES = "".join(f"Rule {n}: name the file and the line.\n" for n in range(10))


class Worker:
    """A scope that keeps what it is given."""

    def __init__(self, *texts):
        self.sections, self.held = Sections(("## Rules", text) for text in texts), {}

    def get(self, what, *given):
        composer = Composer(self.sections, self.held, "activity 1")
        result = getattr(composer, what)(*given)
        self.held |= composer.holds
        return result, composer.chars

    def read(self, content):
        [message], chars = self.get("messages", [Message("user", content)])
        return message["content"], chars


def held(name):
    return {"type": "held", "name": f"{name} of activity 1"}


def test_a_new_scope_gets_everything_and_a_redelivery_is_free():
    worker, call = Worker(RULES), ToolCall("c", "grep", "{}")
    messages = [
        *[Message("user", RULES)] * 2,
        Message("assistant", "", (call,)),
        Message("tool", "found", tool_call_id="c"),
    ]
    assert worker.get("messages", messages) == (
        [
            *[{"role": "user", "content": RULES}] * 2,
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"id": "c", "name": "grep", "arguments": "{}"}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "found"},
        ],
        2 * len(RULES) + len("grep{}found"),
    )
    again, chars = worker.get("messages", messages)
    assert [each["content"] for each in again] == [[held(f"message {n}")] for n in (1, 1, 3, 4)]
    assert (again[3]["tool_call_id"], chars) == ("c", 0)


@pytest.mark.parametrize("before", range(18))
@pytest.mark.parametrize(("size", "by_reference"), [(199, False), (200, True), (201, True)])
def test_a_section_of_200_characters_goes_by_reference_wherever_it_lies(size, by_reference, before):
    worker = Worker(RULES[:size])
    worker.read(f"First. {RULES[:size]}")
    assert worker.read("-" * before + RULES[:size])[1] == before + (0 if by_reference else size)


def test_a_marker_stands_in_the_place_of_its_section():
    worker = Worker(RULES)
    worker.read(f"{RULES}Plan.")
    marker = held("section ## Rules in message 1") | {"begins": RULES[:24], "ends": RULES[-24:]}
    assert worker.read(f"Now: {RULES}{RULES}Build.") == (
        [{"type": "text", "text": "Now: "}, marker, marker, {"type": "text", "text": "Build."}],
        len("Now: Build."),
    )


def test_text_that_looks_like_a_marker_stays_text_and_is_charged():
    worker = Worker()
    worker.read("Plan.")
    lookalike = json.dumps(worker.read("Plan.")[0]) + "\ud800"
    assert worker.read(lookalike) == (lookalike, len(lookalike))


def test_a_section_is_held_whether_it_came_as_a_resource_or_in_a_message():
    worker = Worker(RULES)
    assert worker.get("resource", "notes.md", f"> {RULES}") == (f"> {RULES}", len(RULES) + 2)
    assert worker.get("resource", "notes.md", f"> {RULES}") == (held("resource notes.md"), 0)
    assert worker.get("resource", "notes.md", "changed") == ("changed", 7)
    assert worker.get("resource", "## Rules", RULES) == (held("section ## Rules in resource notes.md"), 0)
    assert worker.read(f"{RULES}Go.")[1] == 3


def test_a_tool_and_a_schema_go_by_reference_until_they_change():
    worker, tool = Worker(), OfferedTool("grep", "Search.", {})
    assert worker.get("tools", [tool]) == ([{"name": "grep", "description": "Search.", "parameters": {}}], 13)
    assert worker.get("tools", [tool]) == ([{"name": "grep", "description": held("tool grep")}], 0)
    assert worker.get("tools", [OfferedTool("grep", "Search.", {"a": 1})])[1] == 18
    assert [worker.get("schema", each) for each in (None, {"a": 1}, {"a": 1})] == [
        (None, 0),
        ({"a": 1}, 7),
        (held("the reply's schema"), 0),
    ]


def test_parts_keep_their_images():
    worker, image = Worker(RULES), {"type": "image_url", "image_url": {"url": "data:,x"}}
    first = ({"type": "text", "text": RULES}, image)
    assert worker.read(first) == (list(first), len(RULES) + 7)
    content, chars = worker.read(first[::-1])
    assert (content[0], content[1]["type"], chars) == (image, "held", 7)


@pytest.mark.parametrize("seed", range(40))
def test_sections_that_overlap_and_nest_are_found_as_a_plain_search_finds_them(seed):
    pick = random.Random(seed)
    blocks = ["a" * 70, "a" * 69 + "b", "ab" * 35 + "c"]
    texts = ["".join(pick.choices(blocks, k=pick.randint(3, 5))) for _ in range(12)]
    first, second = ("".join(pick.choices(blocks, k=count)) for count in (12, 30))
    worker = Worker(*texts)
    assert worker.read(first) == (first, len(first))
    known, place, left = [text for text in texts if text in first], 0, ""
    while place < len(second):
        skipped = max((len(text) for text in known if second.startswith(text, place)), default=0)
        left += "" if skipped else second[place]
        place += skipped or 1
    content, chars = worker.read(second)
    given = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    assert (given, chars) == (left, len(left))


def test_the_search_does_not_try_each_section():
    class Watched(str):
        looks = 0

        def __getitem__(self, span):
            self.looks += 1
            return str.__getitem__(self, span)

    def looks(count):
        text = Watched(f"{RULES}0007." * 20)
        assert len(list(Sections(("## S", f"{RULES}{n:04}.") for n in range(count)).find(text))) == 20
        return text.looks

    assert looks(1000) < 2 * looks(10)
