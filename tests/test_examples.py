"""Every program in examples/, run in this process so that the models load once."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
# For each example, what its output must show and what it must not.
EXPECTED = {
    "budgeted_prompt.py": (["Never schedule downtime on a Friday", "about ten minutes", "of 600 tokens"], []),
    "chinese_session.py": (["不要在周五上线", "3200", "dropped: "], []),
    "llamaindex_query.py": (["run pg_promote", r"Sources: \[\('runbook.md', '3'\)\]"], ["reboot", "bonus"]),
    "preference_recall.py": (["for ana.*peanuts.*for ben"], ["for ben.*peanuts"]),
    "tool_agent.py": (["no space left", "Call 6: "], [r": ([2-9]\d{3}|\d{5,})(?<!2000) tokens"]),
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    output = capsys.readouterr().out
    shown, hidden = EXPECTED[name]
    assert [pattern for pattern in shown + hidden if re.search(pattern, output, re.DOTALL)] == shown, output
    assert list(tmp_path.iterdir()) == []
