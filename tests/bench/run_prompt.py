"""Times a section test through the fixture: `pytest -qs tests/bench/run_prompt.py`."""

import statistics
import time

PROMPT = """\
---
{name: triage, description: Grade a ticket, promptlang: 0}
---
# Triage
```lua shared
function tidy(reply) return reply:lower():match('%a+') end
```
## Grade
Is this ticket urgent or routine? {{ item }}
```lua
return tidy(models.infer(prose))
```
"""


def test_the_cost_of_a_section(run_prompt, tmp_path):
    file = tmp_path / "triage.md"
    file.write_text(PROMPT, encoding="utf-8")
    times = []
    for _ in range(1000):
        start = time.perf_counter()
        run = run_prompt(file, section="## Grade", item="a typo", model=lambda request: "Routine.")
        times.append((time.perf_counter() - start) * 1000)
        assert run.text == "routine"
    print(f"first {times[0]:.1f} ms, median {statistics.median(times):.2f} ms")
