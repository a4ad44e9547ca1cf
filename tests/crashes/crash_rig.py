"""Runs the command in processes of its own, in a world that never gives the same answer twice.

Each answer, of the model, a tool or the operator, is a token such as `<draft.a1#17>`: what was asked for,
and a serial number. So a result shows which answers it is made of, and a request shows which it follows from.
"""

import itertools
import json
import multiprocessing
import os
import re
import shlex
import threading
from contextlib import suppress
from dataclasses import dataclass

import crash_child
from wire_server import Call, Events, Reply

from promptlang.journal.database import Journal

KEY = "sk-test-4f9a1c77e02b5d38"
TOKEN = re.compile(r"<[\w.]+#\d+>")

# Starting Python costs more than a whole run, so each process is forked from one that has done its imports.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pytest",
        *(f"promptlang.cli.{name}" for name in ("run", "session", "resume", "replay", "runs")),
        *(f"promptlang.{name}" for name in ("providers.openai", "plugins.user_input", "api.resuming")),
        *(f"promptlang.{name}" for name in ("providers.transport", "plugins.functions", "api.journalling")),
    ]
)

SURVEY = """\
---
{name: survey, description: Does some of everything., promptlang: 0, plugins: [user-input, desk]}
---
# Survey

## Main
```lua
local function noted(text)
  store.append('log', text .. '\\n')
  return text
end
local plan = noted(models.infer('plan'))
local goal = noted(input.ask('goal ' .. plan))
local votes = ''
for _ = 1, 3 do votes = votes .. noted(models.infer('vote ' .. goal)) end
var.votes = votes
for _, arm in ipairs(tasks.fanout('### Topic', {'a', 'b'})) do noted(arm.text) end
for _, path in ipairs(store.glob('*/*')) do noted(path .. ': ' .. store.read(path)) end
noted(models.infer('verdict ' .. store.read('log')))
return store.read('log') .. math.random(1000000)
```

### Topic
```lua
local function noted(text) store.append('topics/' .. item, text) return text end
var.angle = noted(models.infer('angle.' .. item .. ' ' .. var.votes))
local parts = table.concat(tasks.fanout('#### Part', {item .. 1, item .. 2}), ' ')
return noted(input.ask('check.' .. item .. ' ' .. parts)) .. parts
```

#### Part
```lua
tools.offer('desk/look')
tools.offer_local('note', 'Keep a note.', {label = 'string'}, function(given)
  store.append('parts/' .. item, given.label)
  return 'kept'
end)
local chat = messages.new():user('loop.' .. item .. ' ' .. var.angle)
models.loop(chat)
store.append('parts/' .. item, chat[#chat].content)
return chat[#chat].content
```
"""


def shape(text):
    """The text with no serial numbers, which is the same for every complete run."""
    return re.sub(r"#\d+>", ">", text)


@dataclass(frozen=True)
class Ended:
    status: int
    out: str
    err: str

    @property
    def advice(self):
        """The arguments of the resume command that was printed."""
        printed = re.search(r"promptlang (resume [^`\n]*)", self.err)
        assert printed, self.err
        return shlex.split(printed[1])


class World:
    """A folder with a prompt, a store and a state folder, and everyone who answers that prompt.

    `given` has every answer, and `used` those that something was seen to follow from. `before` is called with
    the label of each request, and what it returns is sent in place of the answer.
    """

    def __init__(self, folder, server, prompt=SURVEY):
        self.folder, self.server = folder, server
        self.store, self.journal = folder / "store", folder / "runs.db"
        self.given, self.used = [], set()
        self.before = lambda label: None
        self._serials = itertools.count(1)
        server.respond = self._respond
        self.store.mkdir(parents=True)
        (self.store / "log").write_text("from before\n")
        (folder / "p.md").write_text(prompt)
        (folder / "settings.toml").write_text('plugins.desk.package = "test/desk"\n')
        (info := folder / "desk-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: desk\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[promptlang.plugins]\ntest/desk = crash_child:package\n")
        self.environment = {
            "HOME": str(folder),
            "XDG_STATE_HOME": str(folder / "state"),
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": server.base_url("openai"),
            "DESK_ADDRESS": server.origin.removeprefix("http://"),
        }

    def running(self, *flags, store="store"):
        """The arguments that run the prompt."""
        settings = ["--model", "openai:m", "--seed", "7", "--config", "settings.toml", "--store", store]
        return ["run", "p.md", *settings, "--journal", "runs.db", *flags]

    def start(self, *arguments, fuse=None, file_limit=None):
        return Process(self, list(arguments), fuse, file_limit)

    def do(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def on(self, *arguments, **options):
        """Give a command that works on the journal."""
        return self.do(*arguments, "--journal", "runs.db", **options)

    def run_ids(self):
        """Newest first."""
        with Journal(self.journal) as journal:
            return [run.id for run in journal.runs()]

    def files(self):
        paths = (path for path in sorted(self.store.rglob("*")) if path.is_file())
        return {str(path.relative_to(self.store)): path.read_text() for path in paths}

    def forget(self):
        """Leave the runs so far out of the account."""
        self.given, self.used = [], set()

    def answer(self, label, *context):
        self.used.update(TOKEN.findall(" ".join((label, *context))))
        self.given.append(token := f"<{label.split()[0]}#{next(self._serials)}>")
        return token

    def _respond(self, seen):
        label = seen.texts[0].split()[0]
        if (instead := self.before(label)) is not None:
            return instead
        if seen.body["model"] == "desk":
            return Events([self.answer(seen.texts[0])])
        turn = len(seen.calls)
        if not label.startswith("loop."):
            return Reply(self.answer(label, json.dumps(seen.body)))
        token = self.answer(f"{label}.{turn}", json.dumps(seen.body))
        if turn == 2:
            return Reply(token)
        name, text = ("desk_look", f"look.{label} {token}") if turn == 0 else ("note", "")
        text = text or seen.calls[0][2]["label"] + token
        return Reply(calls=(Call(name, json.dumps({"label": text}), f"call_{turn}"),))


class Process:
    """The command, with an operator at its standard input."""

    def __init__(self, world, arguments, fuse, file_limit):
        self._world, self._out, self._err = world, [], []
        (stdin, self._keys), (out, stdout), (err, stderr) = (_FORKS.Pipe(duplex=False) for _ in range(3))
        pipes = stdin, stdout, stderr
        given = arguments, world.folder, world.environment, pipes, fuse, file_limit
        self._process = _FORKS.Process(target=crash_child.command, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid
        for pipe in pipes:
            pipe.close()
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in ((out, self._out), (err, self._err))
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe, lines):
        with pipe, open(pipe.fileno(), closefd=False) as file:
            for line in file:
                lines.append(line)
                if lines is self._err and line.startswith("| "):
                    with suppress(BrokenPipeError):
                        os.write(self._keys.fileno(), f"{self._world.answer(line[2:])}\n".encode())

    def wait(self):
        self._process.join(30)
        if hung := self._process.is_alive():
            self._process.kill()
        for reader in self._readers:
            reader.join()
        self._keys.close()
        ended = Ended(self._process.exitcode, "".join(self._out), "".join(self._err))
        assert not hung and "Traceback" not in ended.err, ended.err
        # What a tool wrote does not count, as its call may still have been in flight.
        written = (text for path, text in self._world.files().items() if not path.startswith("looked"))
        self._world.used.update(TOKEN.findall("".join(written)))
        return ended
