from pathlib import Path

from audit.mistakes import MISTAKES, named_mistakes


def test_every_named_mistake_can_still_be_planted(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    mistakes = named_mistakes()
    assert len(mistakes) == len(MISTAKES)
    for mistake in mistakes:
        assert mistake.source() != mistake.file.read_text()
        compile(mistake.source(), mistake.name, "exec")
