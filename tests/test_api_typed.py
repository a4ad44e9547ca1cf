"""Named schemas, typed results, and a run's events as an iterator."""

import asyncio

import pytest
from pydantic import BaseModel, field_validator

import promptlang
from promptlang.engine import ModelInfo, ModelReply, Usage
from promptlang.events import Logged, RunEnded, RunStarted, TextStreamed


class Grade(BaseModel):
    score: int

    @field_validator("score")
    @classmethod
    def even(cls, score):
        if 100 % score or score % 2:
            raise ValueError("must be even")
        return score


class Replies:
    """Streams its replies in turn. After "..." it hangs."""

    info = ModelInfo("m")

    def __init__(self, *texts):
        self.texts, self.seen = list(texts), []

    async def complete(self, request, on_text):
        self.seen.append(request.messages[-1].content)
        text = self.texts.pop(0)
        if on_text:
            on_text(text, False)
        if text == "...":
            await asyncio.Event().wait()
        return ModelReply(text)

    async def aclose(self):
        pass


ASK = "return json.encode(models.infer('x', {schema = 'grade'}))"


def test_a_models_own_validator_makes_the_run_ask_again(script):
    model = Replies('{"score": 5}', '```json\n{"score": 4}\n```')
    result = promptlang.run(script(ASK), model=model, schemas={"grade": Grade}, result_type=Grade)
    assert result.data == Grade(score=4) and "score: Value error, must be even" in model.seen[1]


def test_a_broken_validator_ends_the_run(script):
    with pytest.raises(promptlang.PromptlangError, match="raised ZeroDivisionError"):
        promptlang.run(script(ASK), model=Replies('{"score": 0}'), schemas={"grade": Grade})


@pytest.mark.parametrize("text", ["prose", '{"score": 5}', '{"score": 0}'])
def test_a_result_that_does_not_fit_loses_nothing(script, text):
    prompt = script("store.write('f', 'kept'); return models.infer('x')")
    with pytest.raises(promptlang.InvalidResult) as raised:
        promptlang.run(prompt, model=Replies(text), result_type=Grade)
    assert (raised.value.text, raised.value.store["f"], raised.value.usage.requests) == (text, "kept", 1)


@pytest.mark.parametrize(
    "options", [{"schemas": [Grade]}, {"schemas": {"g": "Grade"}}, {"result_type": Replies}]
)
def test_a_bad_type_is_refused_before_the_run(script, options):
    with pytest.raises(promptlang.PromptlangError, match="should be a"):
        promptlang.run(script("error('ran')"), model=Replies(), **options)


def test_events_arrive_as_they_happen_and_a_stop_is_caught(script):
    async def follow():
        prompt = script("pcall(models.infer, 'x'); log('on'); return '[1]'")
        handle, seen = promptlang.start(prompt, model=Replies("..."), result_type=list[int]), []
        await asyncio.sleep(0.01)  # a late reader misses nothing
        async for event in handle:
            seen.append(type(event))
            if isinstance(event, TextStreamed):
                assert handle.usage.requests == 1
                handle.stop()
        assert (seen[0], seen[-1], Logged in seen, (await handle).data) == (RunStarted, RunEnded, True, [1])

    asyncio.run(asyncio.wait_for(follow(), 10))


def test_the_loop_raises_what_ended_the_run(script):
    async def follow():
        handle = promptlang.start(script("models.infer('x')"), model=Replies("..."))
        async for event in handle:
            if isinstance(event, TextStreamed):
                handle.cancel()

    with pytest.raises(promptlang.RunCancelled):
        asyncio.run(asyncio.wait_for(follow(), 10))


def test_cancelling_the_reader_cancels_the_run(script):
    async def follow():
        handle = promptlang.start(script("models.infer('x')"), model=Replies("..."))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                async for _ in handle:
                    pass
        with pytest.raises(asyncio.CancelledError):
            await handle

    asyncio.run(asyncio.wait_for(follow(), 10))


@pytest.mark.parametrize(
    "schema",
    ["{type = 'object', score = 'integer'}", "{score = {'integer', 'Of ten'}, items = {type = 'array'}}"],
)
def test_a_field_that_would_go_unchecked_is_refused(script, schema):
    model = Replies("{}")
    with pytest.raises(promptlang.PromptlangError, match="would not check the field 'score'"):
        promptlang.run(script(f"models.infer('x', {{schema = {schema}}})"), model=model)
    assert not model.seen


@pytest.mark.parametrize("call", ["models.infer, 'x'", "models.loop, messages.new():user('x')"])
@pytest.mark.parametrize("text", ["12", ""])
def test_a_reply_cut_by_a_content_filter_is_not_data(script, call, text):
    class Filtered(Replies):
        async def complete(self, request, on_text):
            return ModelReply(text, finish_reason="content_filter")

    prompt = script(f"local _, e = pcall({call}, {{schema = {{type = 'integer'}}}}); return e.reason")
    result = promptlang.run(prompt, model=Filtered())
    assert (result.text, result.usage.requests) == ("truncated", 1)


def test_usage_of_zeros_does_not_pass_a_token_budget(script):
    class Uncounted(Replies):
        async def complete(self, request, on_text):
            return ModelReply("a", usage=Usage(0, 0))

    prompt = script("for _ = 1, 9 do pcall(models.infer, 'x') end")
    with pytest.raises(promptlang.PromptlangError, match="did not report its usage") as raised:
        promptlang.run(prompt, model=Uncounted(), max_total_tokens=4)
    assert (raised.value.kind, raised.value.usage.requests, raised.value.usage.cost) == ("Budget", 1, None)
