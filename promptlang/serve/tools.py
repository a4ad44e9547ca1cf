"""What a client is told: the server's instructions, and each tool's description and arguments."""

from typing import Annotated, Any, Literal

from mcp import types
from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import GenerateJsonSchema

# An agent reads this before it has a session, so it names nothing but the tools.
INSTRUCTIONS = """\
This server has prompts: programs whose steps are put to a model. list_prompts shows them and their \
arguments. There are two ways to use one.

To have the server's own model do the work, call run_prompt. If the status is `running`, call get_run \
with the run's id. If it is `waiting`, ask the user its questions and call answer_question.

To do the work yourself, choose an agent_id and call start_session. Then repeat:
1. Call get_activity with the session, your agent_id and context_tokens, the size of your context window.
2. Do what its messages ask, as the assistant in that conversation. A marker stands for text that you were \
sent earlier; if you no longer have it, ask again with full=true. Call get_resource only for what you need.
3. Call complete_activity with your reply, or with calls of the activity's tools for the server to run.
After calls, or if `held` still lists your activity, it has another round: go to 1, whatever your standing.
If the status is `blocked`, ask the user the gate's question and call respond_gate. Stop when the status \
is `completed` or `failed`. Stop also when standing.may_continue is false: then a fresh context with a new \
agent_id must take over. Never change your agent_id to get past a limit. To replace a worker that died, \
give get_activity the id of its activity, from `held`. The server decides the order of the work, and keeps \
a session across restarts."""

Name = Annotated[str, Field(min_length=1, max_length=200)]
Prompt = Annotated[str, Field(description="The prompt's name, as list_prompts gives it.")]
Args = Annotated[
    dict[str, Any] | str | None,
    Field(description="An object that fits the prompt's arguments, or free text."),
]
Input = Annotated[str | None, Field(description="The text of the prompt's input file, if it declares one.")]
# Clients commonly give up on a call after 60 seconds.
Wait = Annotated[
    float, Field(ge=0, le=3600, description="Seconds to wait for the result. The run goes on afterwards.")
]
DEFAULT_WAIT = 45
AgentId = Annotated[Name, Field(description="Names your context. Keep it for as long as that context lasts.")]
ContextTokens = Annotated[int, Field(gt=0, description="The size of your context window, in tokens.")]
Full = Annotated[bool, Field(description="Send everything, with no markers for what you were sent before.")]
LastActivity = Annotated[str | None, Field(description="By default, the one last delivered to you.")]
Tokens = Annotated[int, Field(ge=0)]


class Arguments(BaseModel):
    """The arguments of one tool. A subclass's docstring is that tool's description."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ListPrompts(Arguments):
    """List the prompts with their argument schemas, and the files that cannot be used with their errors."""


class RunPrompt(Arguments):
    """Run a prompt on the server's own model. Returns the run's id, its status and any result."""

    prompt: Prompt
    args: Args = None
    input: Input = None
    wait: Wait = DEFAULT_WAIT


class ListRuns(Arguments):
    """List the latest runs since the server started, newest first, to find an id that was lost."""


class OfRun(Arguments):
    run: str = Field(pattern="^[0-9a-f]{16}$", description="The run's id.")


class GetRun(OfRun):
    """Wait for a run, and return its status and any result or open questions."""

    wait: Wait = DEFAULT_WAIT


class AnswerQuestion(OfRun):
    """Give a waiting run the user's answer to one of its questions, and wait for the run again."""

    question: str = Field(description="The question's id.")
    answer: str | None = Field(description="The user's own answer, or null if they decline.")
    wait: Wait = DEFAULT_WAIT


class CancelRun(OfRun):
    """End a run."""


class ResumeRun(OfRun):
    """Go on with a run that was interrupted or cancelled, or that failed. Nothing answered is asked again."""

    unfinished: Literal["repeat", "fail"] | None = Field(
        None, description="What to do with a tool call that was cut short and is not safe to repeat."
    )
    wait: Wait = DEFAULT_WAIT


class Dispatch(Arguments):
    """The arguments of the `Dispatcher` method that has the tool's name."""


class StartSession(Dispatch):
    """Start a prompt whose model requests you or your workers answer, each as an activity.

    Returns the session and its first ready activities or gates. The caller is its owner, and has no limits.
    """

    prompt: Prompt
    agent_id: AgentId
    args: Args = None
    input: Input = None
    session: Name | None = Field(
        None, description="A name for it. A name in use resumes that session, even one that has ended."
    )
    parent: Name | None = Field(None, description="A session whose status should list this one.")


class OfSession(Dispatch):
    session: Name = Field(description="The session, as start_session gave it.")


class GetActivity(OfSession):
    """Take an activity: its messages, tools and the names of its resources, with your standing.

    `activity` is null if there is none to take. A refusal means that your batch is over: stop, so that a
    fresh context with a new agent_id can take over.
    """

    agent_id: AgentId
    context_tokens: ContextTokens
    activity: str | None = Field(
        None,
        description="By default, the one you hold, else the oldest free one. Naming another's takes it over.",
    )
    full: Full = False


class GetResource(OfSession):
    """Fetch a section or file that an activity lists as a resource. Its size counts against your budget."""

    agent_id: AgentId
    resource: str = Field(description="Its name, as get_activity gave it.")
    activity: LastActivity = None
    context_tokens: ContextTokens | None = None
    full: Full = False


class Call(Arguments):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class CompleteActivity(OfSession):
    """Answer an activity with either `reply` or `calls`. Returns what is ready next, and your standing.

    After `calls`, get_activity gives their results as the next round. Repeating a call changes nothing.
    """

    agent_id: AgentId
    reply: Any = Field(None, description="Your answer: text, or JSON if the activity has a schema.")
    calls: list[Call] | None = Field(
        None, description="Calls of the activity's tools, for the server to run."
    )
    activity: LastActivity = None
    round: int | None = Field(None, description="By default, the one last delivered to you.")
    context_tokens: ContextTokens | None = None


class RespondGate(OfSession):
    """Give the user's answer to a gate, which is a question for them and not for you. The first counts."""

    reply: str | bool = Field(description="Text, or true or false for an approval.")
    gate: str | None = Field(None, description="The gate's id.")
    agent_id: AgentId | None = None


class RecordUsage(OfSession):
    """Record the tokens that you spent on one activity."""

    agent_id: AgentId
    activity: LastActivity = None
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0


class SessionStatus(OfSession):
    """Show a session's status, result, open gates, ready and held activities, usage and refusals."""


TOOLS: dict[str, type[Arguments]] = {
    "list_prompts": ListPrompts,
    "run_prompt": RunPrompt,
    "get_run": GetRun,
    "answer_question": AnswerQuestion,
    "cancel_run": CancelRun,
    "resume_run": ResumeRun,
    "list_runs": ListRuns,
    "start_session": StartSession,
    "get_activity": GetActivity,
    "get_resource": GetResource,
    "complete_activity": CompleteActivity,
    "respond_gate": RespondGate,
    "record_usage": RecordUsage,
    "session_status": SessionStatus,
}
_READ_ONLY = (ListPrompts, ListRuns, SessionStatus)


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every agent's context would pay for them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def listing() -> list[types.Tool]:
    tools = []
    for name, arguments in TOOLS.items():
        schema = arguments.model_json_schema(schema_generator=_Untitled)
        del schema["title"]
        tools.append(
            types.Tool(
                name=name,
                description=" ".join(schema.pop("description").split()),
                input_schema=schema,
                annotations=types.ToolAnnotations(read_only_hint=arguments in _READ_ONLY),
            )
        )
    return tools
