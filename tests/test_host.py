"""The asyncio host: the cap on tool calls, withdrawal, stop, cancel, timeouts and time slices."""

import asyncio
import functools
import gc
import threading
import weakref

import pytest

import promptlang
from promptlang import MemoryStore, RunCancelled, tool
from promptlang.engine import Cancelled, events

pytestmark = pytest.mark.usefixtures("folder")

SPIN = "while true do pcall(function() while true do end end) end"
ARM = "return tools.call('t/wait', {name = item})"


def on_loop(test):
    """Run an async test, and check that it leaves no task behind."""

    @functools.wraps(test)
    def run(**fixtures):
        async def main():
            async with asyncio.timeout(20):
                await test(**fixtures)
            await asyncio.sleep(0)
            assert asyncio.all_tasks() == {asyncio.current_task()}

        asyncio.run(main())

    return run


class Gates:
    """A tool whose calls wait until the test answers them."""

    def __init__(self):
        self.started, self.dropped, self.waiting = [], [], {}
        self.tools = {
            "t/wait": tool(self.wait, trusted=True),
            "t/ask": tool(self.wait, trusted=True, survives_stop=True),
        }

    async def wait(self, name: str):
        self.started.append(name)
        self.waiting[name] = asyncio.get_running_loop().create_future()
        try:
            return await self.waiting[name]
        except asyncio.CancelledError:
            self.dropped.append(name)
            raise

    def answer(self, names):
        for name in names:
            self.waiting[name].set_result(name.upper())

    async def expect(self, names):
        while len(self.started) < len(names):
            await asyncio.sleep(0)
        for _ in range(20):
            await asyncio.sleep(0)
        assert "".join(self.started) == names


@on_loop
async def test_calls_over_the_cap_start_oldest_first(script):
    gates = Gates()
    prompt = script("return table.concat(tasks.fanout('### Arm', {'a', 'b', 'c', 'd'}))", ARM)
    run = promptlang.start(prompt, tools=gates.tools, max_tool_calls=2)
    await gates.expect("ab")
    gates.answer("b")
    await gates.expect("abc")
    gates.answer("ca")
    await gates.expect("abcd")
    gates.answer("d")
    assert (await run).text == "ABCD"


@on_loop
async def test_a_failing_arm_withdraws_its_siblings_before_any_slot_is_refilled(script):
    gates = Gates()
    prompt = script(
        "pcall(tasks.fanout, '### Arm', {'a', 'b', 'c', 'd'}); return tools.call('t/wait', {name = 'z'})",
        "error(tools.call('t/wait', {name = item}))",
    )
    run = promptlang.start(prompt, tools=gates.tools, max_tool_calls=2)
    await gates.expect("ab")
    gates.answer("a")
    await gates.expect("abz")
    assert gates.dropped == ["b"]
    gates.answer("z")
    assert (await run).text == "Z"


@on_loop
async def test_an_answer_that_lands_during_the_step_that_withdraws_it_is_given_once(script):
    gates = Gates()
    prompt = script(
        "pcall(tasks.fanout, '### Arm', {'a', 'b'}); return tools.call('t/wait', {name = 'z'})",
        "tools.call('t/wait', {name = item}); log('spin'); for i = 1, 2e7 do end; error('no')",
    )
    run = promptlang.start(
        prompt, tools=gates.tools, on_event=lambda event: type(event) is events.Logged and gates.answer("b")
    )
    await gates.expect("ab")
    gates.answer("a")
    await gates.expect("abz")
    gates.answer("z")
    assert (await run).text == "Z" and gates.dropped == []


@on_loop
async def test_a_stop_drops_running_and_waiting_calls_but_spares_survivors(script):
    gates = Gates()
    prompt = script(
        "return table.concat(tasks.fanout('### Arm', {'a', 'b', 'c'}), ' ')",
        "local ok, got = pcall(tools.call, item == 'c' and 't/ask' or 't/wait', {name = item})\n"
        "return ok and got or got.kind",
    )
    run = promptlang.start(prompt, tools=gates.tools, max_tool_calls=1)
    run.stop()  # with nothing out, it changes nothing
    await gates.expect("a")
    run.stop()
    await gates.expect("ac")
    gates.answer("c")
    assert (await run).text == "cancelled cancelled C" and gates.dropped == ["a"]


@on_loop
async def test_a_stop_just_after_the_last_answer_spares_later_calls(script):
    gates = Gates()
    prompt = script("return tools.call('t/wait', {name = 'a'}) .. tools.call('t/wait', {name = 'b'})")
    run = promptlang.start(prompt, tools=gates.tools)
    await gates.expect("a")
    gates.answer("a")
    await asyncio.sleep(0)
    run.stop()
    await gates.expect("ab")
    gates.answer("b")
    assert (await run).text == "AB"


@on_loop
@pytest.mark.parametrize(("how", "words"), [("stop", "stopped"), ("cancel", "cancelled")])
async def test_another_thread_can_end_a_run(script, how, words):
    gates = Gates()
    prompt = script("store.write('kept', 'yes'); tasks.fanout('### Arm', {'a', 'b'})", ARM)
    run = promptlang.start(prompt, tools=gates.tools, max_tool_calls=1)
    await gates.expect("a")
    threading.Thread(target=getattr(run, how)).start()
    with pytest.raises(RunCancelled, match=words) as caught:
        await run
    assert (gates.started, gates.dropped, caught.value.store["kept"]) == (["a"], ["a"], "yes")


@on_loop
async def test_a_cancel_before_the_start_runs_nothing(script):
    store = MemoryStore()
    run = promptlang.start(script("store.write('a', 'b')"), store=store)
    run.cancel()
    with pytest.raises(RunCancelled):
        await run
    assert not store


@on_loop
async def test_a_dropped_call_that_answers_anyway_is_ignored(script):
    started = asyncio.Event()

    async def stubborn():
        started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "late"

    prompt = script("local _, e = pcall(tools.call, 't/a'); tools.call('t/b'); return e.kind")
    run = promptlang.start(prompt, tools={"t/a": stubborn, "t/b": lambda: ""})
    await started.wait()
    run.stop()
    assert (await run).text == "cancelled"


@on_loop
async def test_a_timed_wait_uses_the_clock(script):
    gates = Gates()
    lua = "local t = tasks.spawn('### Arm', {item = 'a'}); local _, late = tasks.join({t}, {timeout = 0.01})"
    result = await promptlang.arun(script(lua + "; tasks.cancel(t); return late", ARM), tools=gates.tools)
    assert result.text == "true" and gates.dropped == ["a"]


@pytest.mark.parametrize("lua", [SPIN, "while true do pcall(tools.call, 't/wait', {name = 'a'}) end"])
def test_a_timeout_ends_the_run_whatever_it_catches(script, lua):
    with pytest.raises(RunCancelled, match=r"timed out after 0\.05 s"):
        promptlang.run(script(lua), tools=Gates().tools, timeout=0.05)


@on_loop
@pytest.mark.parametrize("lua", [SPIN, "tools.call('t/wait', {name = 'a'})"])
async def test_asyncio_timeout_cancels_the_run(script, lua):
    seen = []
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            await promptlang.arun(script(lua), tools=Gates().tools, on_event=seen.append)
    assert seen[-1].outcome == Cancelled()


@on_loop
async def test_spinning_runs_let_others_finish(script, echo_server):
    spinners = [promptlang.start(script(SPIN)) for _ in range(2)]
    assert (await promptlang.arun(script("return models.infer('x')"))).text == "echo: x"
    for spinner in spinners:
        spinner.cancel()
        with pytest.raises(RunCancelled):
            await spinner


@pytest.mark.parametrize("lua", ["return 1", SPIN])
def test_a_run_that_is_over_holds_nothing(script, lua):
    store = MemoryStore()
    reference = weakref.ref(store)
    try:
        promptlang.run(script(lua), store=store, timeout=0.02)
    except RunCancelled as error:
        assert error.store is store
    del store
    gc.collect()
    assert reference() is None
