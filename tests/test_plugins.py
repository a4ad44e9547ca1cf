"""Packages, hosts and what a run asks of its plugins, from Python."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, field_validator

import promptlang
from promptlang import (
    HostContext,
    InstallError,
    Package,
    PackageRegistry,
    Plugin,
    PromptlangError,
    RunCancelled,
    StoreError,
    ToolContext,
    ToolError,
    ToolOutput,
    ToolSpec,
    tool,
)
from promptlang.engine import ModelInfo, ModelReply, ToolCall

pytestmark = pytest.mark.usefixtures("folder", "echo_server")


class Echo(Plugin):
    def __init__(self, name, config, services):
        self.name, self.config, self.services, self.closed = name, config, services, 0

    def tools(self):
        return [ToolSpec(f"{self.name}/say")]

    async def call(self, context, arguments):
        return ToolOutput(f"{context.tool} {self.config}", trusted=True)

    async def aclose(self):
        await asyncio.sleep(0.01)
        self.closed += 1


def hosting(construct=Echo, *names, services=None, **fields):
    registry = PackageRegistry()
    registry.add(Package("acme/echo", construct, **fields))
    host = HostContext(registry, services)
    for name in names:
        host.install("acme/echo", name)
    return host


def unmet(prompt, **options):
    with pytest.raises(PromptlangError) as caught:
        promptlang.run(prompt, **options)
    assert caught.value.kind == "RequirementsUnmet"
    return caught.value.message


class Caller:
    """A model that makes the given calls in one round, and then repeats the last result."""

    info = ModelInfo("caller")

    def __init__(self, *names):
        self.calls = tuple(ToolCall(f"c{n}", name, "{}") for n, name in enumerate(names))

    async def complete(self, request, on_text):
        return (
            ModelReply(calls=self.calls) if request.round == 1 else ModelReply(request.messages[-1].content)
        )

    async def aclose(self):
        pass


LOOP = "tools.offer('t/go') local m = messages.new():user('go') models.loop(m) return m[#m].content"


def test_a_registry_lists_in_name_order_and_a_host_copies_it():
    registry = PackageRegistry()
    host = HostContext(registry)
    registry.add(Package("z/z", Echo, "Last"))
    registry.add(Package("a/a", Echo))
    kinds = [(package.name, kind) for package, kind in registry.list()]
    assert kinds == [("a/a", "Linked"), ("promptforge/subagents", "Native"), ("z/z", "Linked")]
    assert "Last" in repr(registry.list()[2][0])
    assert "promptforge/subagents" in repr(host) and "z/z" not in repr(host)


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *((name, "InvalidPackage") for name in ("echo", "a/b/c", "A/b", "a/", "a/b\n")),
        ("promptforge/subagents", "DuplicatePackage"),
    ],
)
def test_a_refused_add_changes_nothing(name, variant):
    registry = PackageRegistry()
    with pytest.raises(InstallError, match=name) as caught:
        registry.add(Package(name, Echo))
    assert caught.value.variant == variant
    assert [kind for _, kind in registry.list()] == ["Native"]


@pytest.mark.parametrize(
    ("package", "name", "variant", "words"),
    [
        ("promptforge/tasks", "Bad", "UnknownPackage", "`promptforge/tasks` is not in the registry; add it"),
        ("promptforge/subagents", "a/b", "InvalidName", "a/b"),
        ("acme/echo", "", "InvalidName", "``"),
        ("promptforge/subagents", "a-b", "ReservedName", "cannot be installed as a-b: a native"),
        ("acme/echo", "subagents", "ReservedName", "cannot be installed as subagents"),
        ("promptforge/subagents", None, "NameTaken", "subagents"),
        ("acme/echo", "a.b", "NameTaken", "`a.b`.*`a-b`"),
    ],
)
def test_a_refused_install_changes_nothing(package, name, variant, words):
    host = hosting(Echo, "a-b", "tasks")
    assert host.install("promptforge/subagents") == "subagents"
    with pytest.raises(InstallError, match=words) as caught:
        host.install(package, name)
    assert caught.value.variant == variant
    assert [each.name for each in host.installs()] == ["a-b", "tasks", "subagents"]


def test_threads_share_a_host_which_closes_each_install_once(script):
    prompt = script("return say() .. tools.call('two/say') .. tools.call('t/go')", front="plugins: [echo]")
    tools = {"t/go": tool(lambda: "!", trusted=True)}
    with hosting(prelude="local name = ... function say() return tools.call(name .. '/say') end") as host:
        assert host.install("acme/echo", config=1) == "echo"
        host.install("acme/echo", "two", 2)
        plugins = [each.plugin for each in host.installs()]
        with ThreadPoolExecutor(4) as pool:
            texts = set(pool.map(lambda _: promptlang.run(prompt, host=host, tools=tools).text, range(8)))
        assert texts == {"echo/say 1two/say 2!"}
        assert [plugin.closed for plugin in plugins] == [0, 0]
        with pytest.raises(InstallError, match="`two` is taken"):
            promptlang.run(prompt, host=host, tools={"two/go": lambda: ""})
    host.close()
    assert [plugin.closed for plugin in plugins] == [1, 1]
    with pytest.raises(PromptlangError, match="closed"):
        promptlang.run(prompt, host=host)


def test_closing_outlasts_a_cancel_and_a_failing_plugin():
    class Failing(Echo):
        async def aclose(self):
            raise OSError

    host = hosting(lambda name, *rest: (Failing if name == "a" else Echo)(name, *rest), "a", "b")
    plugin = host.installs()[1].plugin

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0), host:
                pass
        assert plugin.closed == 1

    asyncio.run(main())


def test_one_notice_lists_every_unusable_plugin(script):
    class Unready(Echo):
        async def ready(self):
            if self.name == "late":
                raise ToolError("no\nserver")

    def construct(name, config, services):
        if name == "broken":
            raise ValueError("no luck")
        return Unready(name, config, services)

    host = hosting(construct, "broken", "late", "needy", needs=["acme/db"])
    lines = unmet(script("", front="plugins: [absent, broken, late, needy]"), host=host).split("\n")
    assert "'absent' is not installed: call install(" in lines[0]
    assert lines[1:] == [
        "the plugin 'broken' is unavailable: ValueError: no luck",
        "the plugin 'late' is unavailable: no server",
        "the plugin 'needy' needs the service acme/db, which this run lacks: pass it in services=",
    ]
    assert promptlang.run(script("return tostring(tools.get('needy/say'))"), host=host).text == "nil"


def test_each_kind_of_service_reaches_only_its_place(script):
    class Seeing(Echo):
        async def call(self, context, arguments):
            asked = ("a/host", int), ("a/run", int), ("a/run", str)
            seen = [[each.get(*one) for one in asked] for each in (self.services, context.services)]
            return ToolOutput(str(seen), trusted=True)

    host = hosting(Seeing, "echo", services={"a/host": 1}, needs=["a/run"])
    result = promptlang.run(script("return tools.call('echo/say')"), host=host, services={"a/run": 2})
    assert result.text == "[[1, None, None], [None, 2, None]]"


def test_stray_and_repeated_tools_are_dropped(script, caplog):
    class Sloppy(Echo):
        def tools(self):
            ids = "echo/a", "echo/a", "echoes/b", "echo", "echo/B"
            return [ToolSpec(id, str(n)) for n, id in enumerate(ids)]

    prompt = script("local t = plugins.get('echo').tools return #t .. t[1].description")
    assert promptlang.run(prompt, host=hosting(Sloppy, "echo")).text == "10"
    assert caplog.text.count("dropped") == 4


def test_plugins_get_ready_together_and_only_a_cancel_ends_the_wait(script):
    waiting = []

    class Slow(Echo):
        async def ready(self):
            waiting.append(self.name)
            try:
                await asyncio.Event().wait()
            finally:
                waiting.remove(self.name)

    host, prompt = hosting(Slow, "a", "b"), script("", front="plugins: [a, absent]")

    async def main():
        handle = promptlang.start(prompt, host=host)
        await asyncio.sleep(0.01)
        handle.stop()
        await asyncio.sleep(0.01)
        assert waiting == ["a", "b"]
        threading.Thread(target=handle.cancel).start()
        with pytest.raises(RunCancelled):
            await handle
        assert not waiting

    asyncio.run(main())
    with pytest.raises(RunCancelled, match="timed out"):
        promptlang.run(prompt, host=host, timeout=0.01)


@pytest.mark.parametrize("config", [{"port": "hunter2"}, {"key": "hunter2"}, {"kye": "hunter2"}, "hunter2"])
def test_a_config_error_shows_no_value(script, caplog, config):
    class Config(BaseModel, extra="forbid"):
        port: int = 0
        key: str = ""

        @field_validator("key")
        @classmethod
        def refuse(cls, key):
            raise ValueError(f"{key!r} has expired")

    host = hosting(config=Config)
    host.install("acme/echo", config=config)
    message = unmet(script("", front="plugins: [echo]"), host=host)
    assert "is unavailable: config" in message and "is unavailable: config" in caplog.text
    assert "hunter2" not in message + caplog.text + repr(host)


def blocking(call: ToolContext) -> str:
    call.store.write("out", call.store.read("in") + "!")
    return "done"


async def awaited(call: ToolContext) -> str:
    return blocking(call)


@pytest.mark.parametrize("function", [blocking, awaited])
def test_a_tool_uses_the_store_as_its_own_identity(script, function, caplog):
    tools = {"t/go": function}
    prompt = script("store.write('in', 'hi') tools.call('t/go') return store.read('out')")
    assert promptlang.run(prompt, tools=tools).text == "hi!"
    with pytest.raises(PromptlangError) as caught:
        promptlang.run(script(LOOP), tools=tools, store={"in": ""}, model=Caller("t_go", "t_go"), timeout=5)
    assert caught.value.kind == "Determinism"
    assert not caplog.text


def test_a_calls_store_ends_with_it(script):
    kept = []

    def keep(call: ToolContext):
        kept.append(call.store)

    def late():
        with pytest.raises(StoreError, match="has ended"):
            kept[0].write("a", "")

    result = promptlang.run(script("tools.call('t/a') tools.call('t/b')"), tools={"t/a": keep, "t/b": late})
    late()
    with ThreadPoolExecutor() as pool:
        pool.submit(late).result(5)
    assert not dict(result.store)


@pytest.mark.parametrize("lua", [LOOP, "return tostring(select(2, pcall(tools.call, 't/go')))"])
def test_approval_comes_before_a_call_however_it_is_reached(script, lua):
    ran = []
    options = {"tools": {"t/go": lambda: ran.append(1)}, "model": Caller("t_go"), "approve": "t/*"}
    assert "nobody to ask" in promptlang.run(script(lua), **options).text
    assert "not now" in promptlang.run(script(lua), approver=lambda id, args: "not now", **options).text
    assert not ran
    promptlang.run(script(lua), operator=lambda question: "y", **options)
    assert ran == [1]


def test_approve_adds_to_the_files_patterns_and_must_match(script, folder):
    (folder / "promptlang.toml").write_text("approve = ['t/a', 'other/*']")
    prompt = script("return tostring(pcall(tools.call, 't/a')) .. tostring(pcall(tools.call, 't/b'))")
    tools = {"t/a": lambda: "", "t/b": lambda: ""}
    assert promptlang.run(prompt, tools=tools).text == "falsetrue"
    assert promptlang.run(prompt, tools=tools, approve="t/b").text == "falsefalse"
    with pytest.raises(PromptlangError, match="matches no tool"):
        promptlang.run(prompt, tools=tools, approve="t/c")


@pytest.mark.parametrize(
    ("pattern", "warns"),
    [(typo, True) for typo in ("crm/delte", "crn/delete", "cmr", "CRM/*", "cr*/drop")]
    + [(fine, False) for fine in ("crm/delete", "shop/delete", "*/drop*")],
)
def test_a_mistyped_pattern_in_the_file_warns(script, folder, caplog, pattern, warns):
    (folder / "promptlang.toml").write_text(f"approve = '{pattern}'")
    assert promptlang.run(script("return 'ran'"), tools={"crm/delete": lambda: ""}).text == "ran"
    assert caplog.text.count(f"{pattern!r} matches no tool") == warns


def test_what_the_default_host_installs(script):
    lua = """tools.allow_tasks()
    return tostring(tools.get('web/fetch') ~= nil) .. tostring(tools.get('user-input/ask') ~= nil)"""
    assert promptlang.run(script(lua), plugins={"web": {}}).text == "falsefalse"
    assert promptlang.run(script(lua, front="plugins: [web]"), operator=str).text == "truetrue"
    assert "operator=" in unmet(script("", front="plugins: [user-input]"))
    assert "tools={'crm/NAME'" in unmet(script("", front="plugins: [crm]"))
    fake = {"web/fetch": tool(lambda: "mine", trusted=True)}
    prompt = script("return tools.call('web/fetch')", front="plugins: [web]")
    assert promptlang.run(prompt, tools=fake).text == "mine"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("mcp = 'mcp.json'", "mcp"),
        ("store = 'kept'", "store"),
        ("plugins.x.package = 'acme/dice'", "plugins.x"),
        ("plugins.web.package = 'acme/dice'", "plugins.web"),
        ("plugins.mcp.config.command = 'hunter2'", "plugins.mcp"),
        ("plugins.web.config.fetch.allow_http = true", "plugins.web.config.fetch.allow_http"),
        ("plugins.web.config.fetch.ports = [443, 22]", "plugins.web.config.fetch.ports"),
        ("plugins.web.config.fetch.max_redirects = 6", "plugins.web.config.fetch.max_redirects"),
        ("plugins.web.config.fetch.allow = [['a.test', '127.0.0.1']]", "plugins.web.config.fetch.allow"),
        ("plugins.web.config.search.api_key = 'hunter2'", "plugins.web.config.search"),
    ],
)
def test_a_found_file_is_not_trusted(script, folder, text, named):
    (folder / "promptlang.toml").write_text(text)
    with pytest.raises(PromptlangError, match=f"this file sets {named}, ") as caught:
        promptlang.run(script(""))
    assert "hunter2" not in str(caught.value)
    assert not (folder / "kept").exists()


def test_a_found_file_may_tighten_the_web_policy(script, folder):
    (folder / "promptlang.toml").write_text("[plugins.web.config.fetch]\nmax_chars = 9\nports = [443]")
    assert promptlang.run(script("return 'ok'", front="plugins: [web]")).text == "ok"


@pytest.mark.parametrize("text", ["plugins.a = 'hunter2'", "plugins.a.token = 'hunter2'"])
def test_a_bad_install_is_named_without_its_value(script, folder, text):
    (folder / "a.toml").write_text(text)
    with pytest.raises(PromptlangError, match=r"plugins\.a") as caught:
        promptlang.run(script(""), config="a.toml")
    assert "hunter2" not in str(caught.value)


def test_a_store_folder_is_relative_to_its_settings_file(script, folder):
    (folder / "in").mkdir()
    (folder / "in/a.toml").write_text("store = 'kept'")
    prompt = script("store.write('a', args)")
    promptlang.run(prompt, "1", config="in/a.toml")
    promptlang.run(prompt, "2", config="in/a.toml", store=folder / "given")
    assert [(folder / path).read_text() for path in ("in/kept/a", "given/a")] == ["1", "2"]
