import random

from moorage.web import journal as journal_module
from moorage.web.journal import Changes, Journal


def test_only_changes_are_sent():
    journal = Journal()
    journal.replace("nodes", {"same": 1, "changed": 1, "gone": 1})
    seen = journal.version
    journal.replace("nodes", {"same": 1, "changed": 2})
    assert journal.since(seen) == Changes(journal.version, whole=False, tables={"nodes": {"changed": 2, "gone": None}})
    assert journal.since(journal.version).tables == {}


def test_a_version_from_the_future_gets_everything():
    journal = Journal()
    journal.put("nodes", "a", 1)
    assert journal.since(99) == Changes(1, whole=True, tables={"nodes": {"a": 1}})


def test_a_reader_catches_up_however_long_it_was_away(monkeypatch):
    monkeypatch.setattr(journal_module, "DELETIONS_KEPT", 4)
    chance, journal, truth, copy, seen, kinds = random.Random(1), Journal(), {}, {}, 0, []
    for _ in range(300):
        for _ in range(chance.choice([1, 2, 30])):
            key, row = str(chance.randrange(20)), chance.choice([None, 1, 2])
            journal.put("t", key, row)
            truth[key] = row
        changes = journal.since(seen)
        copy, seen = ({} if changes.whole else copy) | changes.tables.get("t", {}), changes.version
        kinds.append(changes.whole)
        assert {key: row for key, row in copy.items() if row} == {key: row for key, row in truth.items() if row}
    assert set(kinds[1:]) == {True, False}
