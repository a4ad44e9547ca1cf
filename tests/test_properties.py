"""Random programs of tasks, tools, cancels and stops, run under random orders of answers."""

import asyncio
import gc
import random
from collections import Counter

import pytest

import promptlang
from promptlang.engine import (
    Completed,
    Dropped,
    Elapsed,
    Failed,
    MemoryStore,
    ModelInfo,
    ModelReply,
    ModelRequest,
    Pending,
    PluginInfo,
    Run,
    RunInputs,
    Stop,
    StoreError,
    Timer,
    ToolCall,
    ToolFailure,
    ToolOutput,
    ToolRequest,
    ToolSpec,
    events,
)
from promptlang.engine.inputs import Limits
from promptlang.host.slots import Slots

LEVELS = 3
LAB = PluginInfo("lab", (ToolSpec("lab/run"), ToolSpec("lab/ask", survives_stop=True)))
LOOP = "tools.offer(tools.extras()) tools.allow_tasks() models.loop(messages.new():user('{}'))"

WAITS = ["models.infer('q')", "tools.call('lab/run')", "tools.call('lab/ask')", LOOP.format("go")]
UNRULY = [
    "error('boom')",
    "tasks.concurrency(1)",
    "tasks.spawn(NEXT)",
    "tasks.cancel(tasks.pending()[1])",
    "tasks.join(tasks.pending())",
    "tasks.join_any(tasks.pending())",
    "tasks.join(tasks.pending(), {timeout = 1})",
    "tasks.join_any({tasks.spawn(NEXT), tasks.spawn(NEXT)}, {timeout = 0})",
    "tasks.fanout(NEXT, {1, 2, 3})",
    "tasks.fanout(NEXT, {1, 2, 3}, {on_error = 'keep', concurrency = 2})",
    "call(NEXT)",
]


def prompt_of(bodies):
    sections = "".join(
        f"## S{level}\n```lua\n{body}\nreturn 'end'\n```\n" for level, body in enumerate(bodies)
    )
    return promptlang.parse(f"---\n{{name: p, description: d, promptlang: 0}}\n---\n# P\n{sections}")


def unruly_prompt(rng):
    """Each section may start only the next, so the program ends."""
    bodies = []
    for level in range(LEVELS + 1):
        steps = rng.choices(WAITS + UNRULY if level < LEVELS else WAITS, k=rng.randint(2, 6))
        lines = [f"pcall(function() {step} end)" if rng.random() < 0.9 else step for step in steps]
        lines += ["pcall(tasks.join, tasks.pending())"] * rng.randint(0, 1)
        bodies.append("\n".join(lines).replace("NEXT", f"'## S{level + 1}'"))
    return prompt_of(bodies)


def model_reply(request):
    """A reply that depends on the request alone."""
    rng = random.Random(f"{request.origin} {request.round}")
    if not request.tools or request.round > 2:
        return ModelReply("text")
    below = f'{{"target": "## S{int(request.origin.section[1]) + 1}"}}'
    asks = [("lab_run", "{}")] * 5 + [("lab_ask", "{}"), ("task", below), ("await_tasks", '{"timeout": 0}')]
    chosen = rng.choices(asks, k=rng.randint(1, 5))
    return ModelReply(calls=tuple(ToolCall(f"c{request.round}.{i}", *ask) for i, ask in enumerate(chosen)))


def drive(prompt, rng, *, max_tasks, stops=0.0, use_store=None):
    """Answer in a random order and in random groups, checking the contract of a step at each."""
    heard, script = [], []
    limits, plugins = Limits(max_tasks=max_tasks), (LAB, PluginInfo("subagents"))
    inputs = RunInputs(default_model=ModelInfo("m"), plugins=plugins, limits=limits)
    run = Run(prompt, inputs, store=MemoryStore(), listener=heard.append)
    slots, running, orphans, issued, answered = Slots(rng.randint(1, 3)), {}, [], [], set()
    step = run.step()
    while isinstance(step, Pending):
        for effect in step.effects:
            assert not issued or effect.id > issued[-1]
            issued.append(effect.id)
            slots.add(effect) if isinstance(effect, ToolRequest) else running.update({effect.id: effect})
        assert list(step.withdrawn) == sorted(set(step.withdrawn) - answered - set(orphans))
        for effect in step.withdrawn:
            slots.remove(effect)
            running.pop(effect, None)
            orphans.append(effect)
        running.update((request.id, request) for request in slots.start())
        assert running, "deadlock"
        assert len({e.origin.task for e in running.values() if not isinstance(e, Timer)} - {"0"}) <= max_tasks

        given = [Stop()] if rng.random() < stops else []
        given += [(orphans.pop(), Dropped()) for _ in range(rng.randint(0, len(orphans)))]
        for effect in rng.sample(list(running.values()), rng.randint(1, min(3, len(running)))):
            slots.remove(running.pop(effect.id).id)
            if isinstance(effect, ToolRequest) and use_store:
                use_store(run.tool_store(effect.id), effect.arguments)
            answer = model_reply(effect) if isinstance(effect, ModelRequest) else Elapsed()
            if isinstance(effect, ToolRequest):
                answer = ToolOutput("ok") if use_store or effect.id % 7 else ToolFailure("no")
            given.append((effect.id, answer))
        rng.shuffle(given)
        answered.update(one[0] for one in given if one != Stop())
        script += given
        step = run.step(given)

    # The same inputs, one to a step, give the same run.
    again = []
    replay = Run(prompt, inputs, store=MemoryStore(), listener=again.append)
    replay.step()
    if not use_store:
        assert [replay.step([one]) for one in script][-1:] in ([step], [])
        assert again == heard
    return step, heard


def assert_all_closed(heard):
    def ids(key, *kinds):
        return Counter(key(event) for event in heard if isinstance(event, kinds))

    pairs = [
        (ids(lambda e: e.task, events.TaskSpawned), ids(lambda e: e.origin.task, events.TaskEnded)),
        (ids(lambda e: e.entry, events.SectionStarted), ids(lambda e: e.entry, events.SectionEnded)),
        (
            ids(lambda e: e.request.id, events.RoundSent),
            ids(lambda e: e.effect, events.RoundEnded, events.RoundDropped),
        ),
        (
            ids(lambda e: e.request.id, events.ToolIssued),
            ids(lambda e: e.effect, events.ToolLanded, events.ToolDropped),
        ),
    ]
    for opened, closed in pairs:
        assert opened == closed
        assert set(opened.values()) <= {1}
    assert isinstance(heard[-1], events.RunEnded)


@pytest.mark.parametrize("seed", range(80))
def test_everything_that_starts_ends_once_and_replays(seed):
    rng = random.Random(seed)
    outcome, heard = drive(
        unruly_prompt(rng), rng, max_tasks=rng.choice([1, 2, 8]), stops=rng.choice([0, 0.1])
    )
    assert getattr(outcome, "kind", None) != "Internal"
    assert_all_closed(heard)


class Lab:
    """A model and tools that answer after a random number of turns of the event loop."""

    info = ModelInfo("m")

    def __init__(self, rng):
        self.rng, self.running, self.peak = rng, 0, 0

    async def dawdle(self):
        for _ in range(self.rng.randint(0, 6)):
            await asyncio.sleep(0)

    async def complete(self, request, on_text):
        await self.dawdle()
        return model_reply(request)

    async def aclose(self):
        pass

    async def tool(self) -> str:
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            await self.dawdle()
        finally:
            self.running -= 1
        return "ok"


def test_the_host_keeps_the_cap_and_leaves_nothing_running():
    async def one(seed):
        rng = random.Random(seed)
        lab, cap, heard = Lab(rng), rng.randint(1, 3), []
        tools = {"lab/run": lab.tool, "lab/ask": lab.tool}
        handle = promptlang.start(
            unruly_prompt(rng), model=lab, tools=tools, max_tool_calls=cap, on_event=heard.append
        )
        for _ in range(rng.randint(0, 20)):
            await lab.dawdle()
            if rng.random() < 0.2:
                (handle.cancel if rng.random() < 0.1 else handle.stop)()
        [ended] = await asyncio.wait_for(asyncio.gather(handle, return_exceptions=True), 30)
        assert isinstance(ended, promptlang.Result) or ended.kind != "Internal"
        assert lab.peak <= cap and lab.running == 0
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert_all_closed(heard)
        return lab.peak == cap

    def runs_alive():
        gc.collect()
        return sum(type(thing) is Run for thing in gc.get_objects())

    before = runs_alive()
    assert sum(asyncio.run(one(seed)) for seed in range(40)) > 10
    assert runs_alive() <= before


PATHS = ["a", "b", "d/a", "d/b", "d"]
STORE_USES = ["read", "read", "exists", "write", "delete", "glob"]


def orderly_body(rng, level):
    """Store use among forks and joins, with nothing that races, so its structure alone is fixed."""
    lines = []
    for _ in range(rng.randint(1, 4)):
        use, path = rng.choice(STORE_USES), rng.choice(PATHS)
        path = rng.choice(["*", "*/", "d/*"]) if use == "glob" else path
        forms = [
            f"pcall(store.{use}, '{path}', {'sys.id' if use == 'write' else 'nil'})",
            "models.infer('q')",
        ]
        forms += [f"tools.call('lab/run', {{use = '{use}', path = '{path}'}})"]
        if level < 2:
            forms += [
                "tasks.spawn(NEXT)",
                "tasks.fanout(NEXT, {1})",
                "call(NEXT)",
                "tasks.join({tasks.spawn(NEXT)})",
            ]
        lines.append(rng.choice(forms))
    body = "\n".join(f"mine[#mine + 1] = {line}" if line == "tasks.spawn(NEXT)" else line for line in lines)
    return f"local mine = {{}}\n{body}\npcall(tasks.join, mine)".replace("NEXT", f"'## S{level + 1}'")


def tool_uses_store(store, arguments):
    try:
        getattr(store, arguments["use"])(arguments["path"], *["text"] * (arguments["use"] == "write"))
    except StoreError:
        return


def test_conflicts_do_not_depend_on_timing():
    verdicts = Counter()
    for seed in range(150):
        rng = random.Random(seed)
        prompt = prompt_of([orderly_body(rng, level) for level in range(3)])
        outcomes = [drive(prompt, rng, max_tasks=n, use_store=tool_uses_store)[0] for n in (1, 2, 8, 8)]
        [verdict] = {outcome.kind if isinstance(outcome, Failed) else type(outcome) for outcome in outcomes}
        verdicts[verdict] += 1
    assert verdicts.keys() == {"Determinism", Completed}
    assert min(verdicts.values()) >= 10
