import threading
from types import SimpleNamespace

from covey.parallel import messages


def test_a_nap_that_is_over_before_it_begins_still_ends(monkeypatch):
    monkeypatch.setattr(messages, "LONGEST_NAP", 1e-7)
    office = messages.MessageLoop(
        SimpleNamespace(Get_rank=lambda: 0, Get_size=lambda: 2, improbe=lambda: None)
    )

    def wait_often():
        for _ in range(2000):
            office.wake()
            office.wait(iter([False, False, True]).__next__)

    thread = threading.Thread(target=wait_often, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive()
