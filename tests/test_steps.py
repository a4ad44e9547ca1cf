"""The engine's step API: effects, answers, withdrawal, stop and cancel."""

import gc
import pickle
import threading
import weakref

import pytest

from promptlang import parse
from promptlang.engine import (
    Cancelled,
    Completed,
    Dropped,
    Elapsed,
    Failed,
    Focus,
    MemoryStore,
    ModelFailure,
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
    ToolOutput,
    ToolSpec,
    Usage,
    events,
)

LAB = PluginInfo("lab", (ToolSpec("lab/run"), ToolSpec("lab/ask", survives_stop=True)))
LOOP = "tools.offer(tools.extras()); local m = messages.new():user('go')\n"


@pytest.fixture
def start(script):
    def make(main, arm="return item", *, window=None, seed=0, **options):
        inputs = RunInputs(default_model=ModelInfo("m", context=window), plugins=(LAB,), seed=seed)
        run = Run(script(main, arm), inputs, store=MemoryStore(), **options)
        return run, run.step()

    return make


def calling(*names, usage=None):
    calls = tuple(ToolCall(f"{name}{i}", f"lab_{name}", "{}") for i, name in enumerate(names))
    return ModelReply(calls=calls, usage=usage)


def test_a_run_is_stepped_from_effect_to_outcome(start):
    run, step = start("var.n = 1\nlocal reply = models.infer('hi')\nreturn reply")
    [request] = step.effects
    assert (request.messages[0].content, request.origin.section, request.origin.line) == ("hi", "Main", 12)
    assert run.step() == Pending((), ())
    assert run.step([(request.id, ModelReply("yo"))]) == Completed("yo", {"n": 1})
    assert run.step() == Completed("yo", {"n": 1})


def test_an_answer_that_is_not_owed_is_refused_and_changes_nothing(start):
    run, step = start("return models.infer('a')")
    effect = step.effects[0].id
    for inputs in ([(99, Elapsed())], [(effect, Elapsed())], [(effect, ModelReply("x"))] * 2):
        with pytest.raises(ValueError, match=r"effect|answer"):
            run.step(inputs)
    assert run.step([(effect, ModelReply("ok"))]).text == "ok"


def test_rounds_name_their_loop_and_share_their_messages(start):
    run, step = start(LOOP + "models.loop(m)")
    [first] = step.effects
    [call] = run.step([(first.id, calling("run"))]).effects
    [second] = run.step([(call.id, ToolOutput("r", trusted=True))]).effects
    assert first.id < call.id < second.id
    assert (second.loop, second.round, second.kept, call.turn) == (first.id, 2, 1, 1)
    assert second.messages[0] is first.messages[0]
    assert pickle.loads(pickle.dumps([second, call])) == [second, call]


def test_one_step_may_issue_and_withdraw_an_effect_whose_answer_is_then_discarded(start):
    main = "local t = tasks.spawn('### Arm'); store.exists('x'); tasks.cancel(t); return models.infer('b')"
    run, step = start(main, "return models.infer('a')")
    orphan, wanted = step.effects
    assert step.withdrawn == (orphan.id,)
    assert run.step([(orphan.id, ModelReply("late"))]) == Pending((), ())
    with pytest.raises(ValueError, match="not owed"):
        run.step([(orphan.id, Dropped())])
    assert run.step([(wanted.id, ModelReply("b"))]).text == "b"


def test_an_effect_answered_in_the_step_that_orphans_it_is_not_withdrawn(start):
    run, step = start("pcall(tasks.fanout, '### Arm', {1, 2}); models.infer('x')", "models.infer('a')")
    one, two = step.effects
    assert run.step([(one.id, ModelFailure("down")), (two.id, ModelReply("x"))]).withdrawn == ()


def test_a_stop_is_catchable_and_uncaught_cancels_the_run(start):
    run, step = start("log(select(2, pcall(models.infer, 'a')).kind); models.infer('b')")
    after = run.step([Stop()])
    assert after.withdrawn == (step.effects[0].id,)
    assert after.effects[0].messages[0].content == "b"
    assert run.step([Stop()]) == Cancelled()


def test_a_stop_uncaught_in_a_kept_arm_cancels_the_run(start):
    run, _ = start("pcall(tasks.fanout, '### Arm', {1}, {on_error = 'keep'})", "models.infer('a')")
    assert run.step([Stop()]) == Cancelled()


def test_a_stop_spares_surviving_tools_and_the_loop_waits_for_them(start):
    run, step = start(LOOP + "return select(2, pcall(models.loop, m)).kind .. #m")
    work, ask = run.step([(step.effects[0].id, calling("run", "ask"))]).effects
    assert run.step([Stop()]) == Pending((), (work.id,))
    assert run.step([(work.id, Dropped()), (ask.id, ToolOutput("yes"))]).text == "cancelled1"


def test_a_stop_ends_a_timed_wait_but_not_its_task(start):
    main = """local t = tasks.spawn('### Arm')
        local _, e = pcall(tasks.join, {t}, {timeout = 5})
        return e.kind .. ' ' .. tasks.join({t})[1].result"""
    run, step = start(main, "return tools.call('lab/ask')")
    timer, ask = step.effects
    assert isinstance(timer, Timer)
    assert run.step([Stop()]).withdrawn == (timer.id,)
    assert run.step([(ask.id, ToolOutput("on", trusted=True))]).text == "cancelled on"


SPINNERS = [
    "while true do end",
    "while true do pcall(function() while true do end end) end",
    "while true do xpcall(error, function() while true do end end) end",
    "local function f() return 1 + f() end\nwhile true do xpcall(f, function() while true do end end) end",
    "local x <close> = setmetatable({}, {__close = function() while true do end end})\nwhile true do end",
    "table.sort({1, 2}, function() while true do end end)",
    "error(setmetatable({}, {__tostring = function() while true do end end}))",
    "while true do store.exists('x') end",
    "while true do pcall(call, '### Arm') end",
    "while true do pcall(tasks.fanout, '### Arm', {1, 2}) end",
]


@pytest.mark.parametrize("main", SPINNERS)
def test_a_cancel_ends_lua_whatever_it_catches(script, main):
    run = Run(script(main), RunInputs(), store=MemoryStore())
    timer = threading.Timer(0.02, run.cancel)
    timer.start()
    assert run.step() == Cancelled()
    timer.join()


def test_a_cancel_reports_each_open_thing_as_ended(start):
    heard = []
    run, _ = start("tasks.fanout('### Arm', {1})", "models.infer('a')", listener=heard.append)
    heard.clear()
    run.cancel()
    assert run.step() == Cancelled()
    ended = [(type(event), getattr(event, "reason", None)) for event in heard]
    assert ended == [
        (events.SectionEnded, None),
        (events.RoundDropped, None),
        (events.SectionEnded, None),
        (events.TaskEnded, "run_terminated"),
        (events.RunEnded, None),
    ]


def test_events_come_in_order_with_their_lines(start):
    heard = []
    run, step = start("log('a')\nstore.write('f', 'x')\ntools.call('lab/run')", listener=heard.append)
    run.step([(step.effects[0].id, ToolOutput("r"))])
    assert [(type(event).__name__, event.origin.line) for event in heard] == [
        ("RunStarted", None),
        ("SectionStarted", 9),
        ("Logged", 11),
        ("StoreWritten", 12),
        ("ToolIssued", 13),
        ("ToolLanded", 13),
        ("SectionEnded", 9),
        ("RunEnded", None),
    ]


def test_only_the_host_sees_a_failures_detail(start):
    run, step = start("local _, e = pcall(models.infer, 'a')\nvar.seen = json.encode(e)\nerror(e)")
    outcome = run.step([(step.effects[0].id, ModelFailure("HTTP 400", detail="secret"))])
    assert isinstance(outcome, Failed)
    assert (outcome.kind, outcome.line, outcome.detail) == ("Completion", 11, "secret")
    assert outcome.var == {"seen": '{"kind":"internal","message":"HTTP 400"}'}


@pytest.mark.parametrize(("tokens", "fits"), [(696, True), (697, False)])
def test_measured_usage_replaces_the_estimate(start, tokens, fits):
    run, step = start(LOOP + "models.loop(m)", window=800)
    [call] = run.step([(step.effects[0].id, calling("run", usage=Usage(tokens, 50, 0, 50)))]).effects
    after = run.step([(call.id, ToolOutput("", trusted=True))])
    assert isinstance(after.effects[0], ModelRequest) if fits else after.kind == "ContextExhausted"


def test_the_seed_decides_random_numbers_and_the_nonce(start):
    first, again, other = (start("return math.random(0) .. untrusted('')", seed=s)[1] for s in (1, 1, 2))
    assert first == again != other


def test_a_finished_run_needs_no_cycle_collection(start):
    gc.disable()
    try:
        run, step = start(LOOP + "pcall(tasks.fanout, '### Arm', {1, 2}); return #m", "error('x')")
        assert step.text == "1"
        alive = weakref.ref(run)
        del run
        assert alive() is None
    finally:
        gc.enable()


def test_a_tool_sees_the_chains_writes_and_the_chain_sees_its(start):
    run, step = start("store.write('a', '1')\ntools.call('lab/run')\nreturn store.read('a')")
    files = run.tool_store(step.effects[0].id)
    files.append("a", files.read("a"))
    assert run.step([(step.effects[0].id, ToolOutput(""))]).text == "11"
    with pytest.raises(StoreError, match="has ended"):
        files.read("a")


def test_calls_of_one_round_conflict_even_one_after_the_other(start):
    run, step = start(LOOP + "pcall(models.loop, m)")
    first, second = run.step([(step.effects[0].id, calling("run", "run"))]).effects
    run.tool_store(first.id).write("a", "1")
    run.step([(first.id, ToolOutput(""))])
    with pytest.raises(StoreError, match="conflict"):
        run.tool_store(second.id).read("a")
    assert run.decided
    assert run.step().kind == "Determinism"


def test_lines_are_those_on_which_lua_ran(script):
    lines = set()
    prompt = script("if args == 'x' then\n  log('no')\nend\ncall('### Arm')", "return 1")
    Run(prompt, RunInputs(), store=MemoryStore(), lines=lines).step()
    assert {11, 14, 18} <= lines
    assert 12 not in lines


def test_a_library_function_is_called_with_and_gives_json_data():
    library = "lib = {swap = function(a, b) return b, a, models.infer(item), nil end}"
    prompt = parse(
        f"---\n{{name: t, description: d, promptlang: 0}}\n---\n# T\n```lua shared\n{library}\n```"
    )
    focus = Focus((), ("it",), function="lib.swap", arguments=(None, {"a": []}))
    run = Run(prompt, RunInputs(default_model=ModelInfo("m"), focus=focus), store=MemoryStore())
    [request] = run.step().effects
    assert run.item(request.id) == "it"
    assert run.step([(request.id, ModelReply("r"))]).text == '[{"a":[]},null,"r",null]'


@pytest.mark.parametrize(
    ("main", "advice"),
    [
        ("fanout('### Arm', {1})", "tasks.fanout"),
        ("tools.add('a')", "tools.offer"),
        ("local t = {} t.add()", None),
    ],
)
def test_a_call_of_an_old_name_says_what_to_write(start, main, advice):
    message = start(main)[1].message
    assert f"write `{advice}`" in message if advice else "write" not in message


def test_a_model_with_no_structured_output_is_told_the_schema_in_one_system_message(start):
    run, step = start("return models.infer('q', {system = 'Be fair.', schema = {score = 'integer'}}).score")
    [request] = step.effects
    system, _ = request.messages
    assert system.content.startswith("Be fair.") and '"score":{"type":"integer"}' in system.content
    [again] = run.step([(request.id, ModelReply('{"score": 99}', objection="too high"))]).effects
    assert again.kept == 2 and "too high" in again.messages[-1].content
    assert run.step([(again.id, ModelReply('{"score": 9}'))]).text == "9"


def test_only_the_last_round_of_a_finishing_loop_forbids_calls(start):
    run, step = start(LOOP + "models.loop(m, {finish = true, max_rounds = 2})")
    [first] = step.effects
    [call] = run.step([(first.id, calling("run"))]).effects
    [last] = run.step([(call.id, ToolOutput(""))]).effects
    assert (first.calls_allowed, last.calls_allowed, last.tools) == (True, False, first.tools)
