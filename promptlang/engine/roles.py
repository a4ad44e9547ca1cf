"""Roles and the models bound to them: handles, and choosing a section's model."""

from dataclasses import dataclass, replace

from promptlang.document import Prompt, Role
from promptlang.engine import checks
from promptlang.engine.inputs import ModelInfo, RunInputs
from promptlang.engine.state import Entry
from promptlang.lua import Fault, Native, Proxy, Value, shown

NO_MODEL = (
    "no model is configured. Pass --model openai:NAME (model= in Python), set PROMPTLANG_MODEL, "
    "or install the `local` extra for a model that needs no key"
)


@dataclass(frozen=True, slots=True, eq=False)
class Handle(Proxy):
    """A role's model and the options for its rounds. The host's default model has no label or role."""

    name = "model handle"
    methods = "infer loop"

    model: ModelInfo
    label: str | None = None
    role: Role | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    @property
    def thinking(self) -> bool | None:
        return self.role.thinking if self.role else None

    def get(self, key: Value) -> object:
        assert self.role is not None
        fields = {
            b"name": self.label,
            b"label": self.label,
            b"description": self.model.description
            if self.role.description is None
            else self.role.description,
            b"capabilities": list(self.role.keywords),
            b"model_id": self.model.id,
            b"provider": self.model.provider,
            b"context": self.model.context,
            b"thinking": self.thinking,
            b"temperature": self.temperature,
            b"max_tokens": self.max_tokens,
        }
        return fields[key] if type(key) is bytes and key in fields else Proxy.get(self, key)


def unmet(prompt: Prompt, inputs: RunInputs) -> list[str]:
    """List each way in which a role's model falls short."""
    gaps = []
    for label, role in sorted(prompt.frontmatter.models.items()):
        model = inputs.roles.get(label, inputs.default_model)
        if model is None:
            continue
        if (role.thinking, model.thinks) in ((True, "never"), (False, "always")):
            keyword = "thinking" if role.thinking else "no-thinking"
            gaps.append(
                f"the role '{label}' asks for {keyword}, but the model {model.id} {model.thinks} thinks"
            )
        if role.min_context and model.context is not None and model.context < role.min_context:
            gaps.append(
                f"the role '{label}' needs a window of {role.min_context} tokens, "
                f"but the model {model.id} has {model.context}"
            )
    return gaps


def section_model(entry: Entry) -> Handle | None:
    return entry.selection or entry.world.default_model


def required_model(entry: Entry) -> Handle:
    """Give the model for a section's next round, or raise that it has none."""
    handle = section_model(entry)
    if handle is None:
        inputs = entry.world.inputs
        cause = (
            "call models.use or models.default with a role"
            if inputs.default_model or inputs.roles
            else NO_MODEL
        )
        raise Fault(f"the section '{entry.section.name}' has no model: {cause}", "internal", "Binding")
    return handle


def _handle(entry: Entry, label: Value, function: str) -> Handle:
    name = checks.text(label, f"{function}: label")
    roles, inputs = entry.world.prompt.frontmatter.models, entry.world.inputs
    if name not in roles:
        declared = ", ".join(roles) or "none"
        raise Fault(
            f"{function}: {shown(label)} is not a role. The frontmatter's `models` declares: {declared}"
        )
    model = inputs.roles.get(name, inputs.default_model)
    if model is None:
        raise Fault(f"{function}: the role '{name}' has no model: {NO_MODEL}")
    return Handle(model, name, roles[name])


def _get(entry: Entry, label: Value = None, *_: Value) -> Handle:
    return _handle(entry, label, "models.get")


def _default(entry: Entry, label: Value = None, *_: Value) -> Handle:
    handle, current = _handle(entry, label, "models.default"), entry.world.default_model
    if current is not None and current.label != handle.label:
        raise Fault(
            f"models.default: the default is already '{current.label}'; models.use is for one section"
        )
    entry.world.default_model = handle
    return handle


def _temperature(value: Value, subject: str) -> float:
    fits = type(value) in (int, float) and 0 <= value <= 2
    return float(value) if fits else checks.refuse(value, subject, "a number from 0 to 2")


_OPTIONS = {"max_tokens": checks.whole(1, 2**32 - 1), "temperature": _temperature}


def _use(entry: Entry, label: Value = None, options: Value = None, *surplus: Value) -> Handle:
    handle = _handle(entry, label, "models.use")
    checks.at_most(2, "models.use", surplus)
    chosen = checks.options(entry, options, "models.use", _OPTIONS)
    entry.selection = replace(handle, **chosen) if chosen else handle
    return entry.selection


NATIVES: dict[str, Native] = {"models.get": _get, "models.default": _default, "models.use": _use}
