import time

from segb.serving.admission import CALM_SECONDS, LEAST_LIMIT, Admission


def offer(admission, batch, count):
    """How many of a batch's requests get in."""
    admission.begin(batch)
    before = admission.pending
    for _ in range(count):
        admission.pending += admission.admit()
    return admission.pending - before


def test_waiting_alone_refuses_nothing_below_the_fixed_limit():
    admission = Admission(500, 0.03)
    assert offer(admission, "first", 300) == 300
    time.sleep(0.06)
    assert offer(admission, "second", 300) == 200


def test_a_busy_loop_lowers_the_limit_until_it_is_calm_again(monkeypatch):
    admission = Admission(10_000, 0.01)
    offer(admission, "first", 300)
    end = time.thread_time() + 0.02
    while time.thread_time() < end:
        pass
    assert offer(admission, "second", 300) == 0
    admission.end("first", 300)
    admission.pending = 0
    assert LEAST_LIMIT <= offer(admission, "third", 300) < 100
    admission.pending, later = 0, time.monotonic() + 2 * CALM_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert offer(admission, "fourth", 300) == 300
