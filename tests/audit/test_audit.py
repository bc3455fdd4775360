import tomllib
from pathlib import Path

from tests.audit import parts
from tests.audit.mistakes import MISTAKES, named_mistakes


def test_every_named_mistake_can_still_be_planted(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    mistakes = named_mistakes()
    assert len(mistakes) == len(MISTAKES)
    for mistake in mistakes:
        assert mistake.source() != mistake.file.read_text()
        compile(mistake.source(), mistake.name, "exec")


def test_each_survivor_has_a_reason_and_each_part_its_tests(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    groups = tomllib.loads(Path("tests/audit/survivors.toml").read_text())
    assert all(group["reason"] and group["mutants"] for group in groups.values())
    assert set(parts.modules().values()) == set(parts.PARTS)
    assert all(Path(path).exists() for part in parts.PARTS for path in parts.tests_of(part))
