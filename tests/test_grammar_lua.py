"""Keeps the LuaLS definitions in grammar/lua/ in step with the sandbox."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

import promptlang
from promptlang.engine import interface
from promptlang.testing import read_cases, run_case

GRAMMAR = Path(__file__).parents[1] / "grammar"
SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in sorted(GRAMMAR.glob("lua/*.lua")))
# The language server has these libraries itself.
LIBRARIES = {"basic", "coroutine", "debug", "io", "math", "os", "package", "string", "table", "utf8"}
GLOBALS = set(re.findall(r"^(?:function )?(\w+)(?: =|\()", SOURCE, re.MULTILINE))
FUNCTIONS, FIELDS = defaultdict(set), defaultdict(set)
for owner, member in re.findall(r"^function (\w+)[.:](\w+)", SOURCE, re.MULTILINE):
    FUNCTIONS[owner].add(member)
for owner, lines in re.findall(r"---@class promptlang\.(\w+)\n((?:---@field .*\n)*)", SOURCE):
    FIELDS[owner] = set(re.findall(r"@field (\w+)", lines))


def test_the_globals_and_their_members_are_those_of_the_sandbox():
    real = {
        name: set(members or ()) for name, members in interface.globals().items() if name not in LIBRARIES
    }
    del real["ui"]  # reserved, and always nil
    prelude = (Path(promptlang.__file__).parent / "plugins/user_input.lua").read_text(encoding="utf-8")
    real["input"] = set(re.findall(r"^function input\.(\w+)", prelude, re.MULTILINE))
    assert {name: FUNCTIONS[name] | FIELDS[name] for name in GLOBALS} == real


def test_the_methods_are_those_of_the_sandbox():
    real = {name.title().replace(" ", ""): methods for name, methods in interface.METHODS.items()}
    assert {name: methods for name, methods in FUNCTIONS.items() if name not in GLOBALS} == real


def test_the_settings_remove_the_libraries_that_the_sandbox_lacks():
    settings = json.loads((GRAMMAR / ".luarc.json").read_text(encoding="utf-8"))
    assert settings["runtime.builtin"] == dict.fromkeys(LIBRARIES - set(interface.globals()), "disable")


def test_every_definition_is_described_and_every_parameter_typed():
    definitions = re.findall(r"^((?:---.*\n)*)(?:function [\w.:]+\((.*)\)|\w+ =)", SOURCE, re.MULTILINE)
    assert len(definitions) > len(GLOBALS)
    for comment, parameters in definitions:
        assert re.match(r"---[A-Z]", comment), comment
        assert ", ".join(re.findall(r"@param ([\w.]+)\?? \S", comment)) == parameters


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ModelHandle", "models.use('writer', {temperature = 1, max_tokens = 9})"),
        ("Tool", "tools.get('crm/lookup')"),
        ("Plugin", "plugins.get('crm')"),
        ("Record", "messages.new():user('a')[1]"),
        ("Error", "select(2, pcall(store.read, 'absent'))"),
        ("Arm", "tasks.fanout('## Work', {1})[1]"),
        ("Task", "tasks.spawn('## Work')"),
        ("Joined", "tasks.join({tasks.spawn('## Work')})[1]"),
        ("Status", "tasks.status(tasks.spawn('## Work'))"),
    ],
)
def test_a_real_value_has_the_fields_of_its_class(name, value, tmp_path):
    block = re.search(rf"---@class promptlang\.{name}\n((?:---@field .*\n)+)", SOURCE)[1]
    lua = f"""
        local value = {value}
        for field, optional in ([[{block}]]):gmatch('@field ([%w_]+)(%??)') do
          assert(value[field] ~= nil or optional == '?', 'the value lacks ' .. field)
          _G['has ' .. field] = true
        end
        for field in pairs(type(value) == 'table' and value or {{}}) do
          assert(_G['has ' .. field], 'the class lacks ' .. field)
        end
        for _, task in ipairs(tasks.pending()) do tasks.cancel(task) end
        return 'same'
    """
    head = "---\n{name: a, description: a, promptlang: 0, models: {writer: {}}}\n---\n# A\n"
    source = f"{head}## Main\n```lua\n{lua}\n```\n## Work\n"
    case = {"name": name, "source": source, "tools": {"crm/lookup": []}, "expect": {"result": "same"}}
    (file := tmp_path / "a.cases.yaml").write_text(json.dumps({"cases": [case]}), encoding="utf-8")
    (ready,) = read_cases(file)
    assert not list(run_case(ready))
