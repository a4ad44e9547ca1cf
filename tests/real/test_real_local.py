"""A prompt runs on the smallest real model, through `local`."""

import pytest

import promptlang

pytestmark = pytest.mark.real_model

PROMPT = """\
---
name: capitals
description: Asks for the capital of each country.
promptlang: 0
models: {writer: {}}
---
# Capitals

## Ask

```lua
models.use('writer', {temperature = 0, max_tokens = 20})
for _, country in ipairs({'France', 'Japan'}) do
  var[country] = models.infer('What is the capital of ' .. country .. '?')
end
```
"""


def test_a_prompt_runs_on_an_embedded_model():
    model = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
    result = promptlang.run(promptlang.parse(PROMPT), model=model, config=False)
    # A model that was converted wrongly still replies, but with nonsense.
    assert "Paris" in result.var["France"]
    assert "Tokyo" in result.var["Japan"]
    assert result.usage.requests == 2
    assert 0 < result.usage.output_tokens <= 40
