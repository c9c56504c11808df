import time

from segb.serving.admission import CALM_SECONDS, LEAST_LIMIT, Admission


def admitted(admission, requests):
    return [request for request in requests if admission.enter(request)]


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_waiting_alone_refuses_nothing_below_the_fixed_limit():
    admission = Admission(500, 0.03)
    assert len(admitted(admission, range(300))) == 300
    time.sleep(0.06)
    assert len(admitted(admission, range(300, 600))) == 200


def test_a_busy_loop_lowers_the_limit_until_it_is_calm_again(monkeypatch):
    admission = Admission(10_000, 0.01)
    first = admitted(admission, range(300))
    work(0.02)
    assert admitted(admission, range(300, 600)) == []
    for request in first:
        admission.leave(request)
    assert len(admitted(admission, range(300))) == LEAST_LIMIT
    for request in range(LEAST_LIMIT):
        admission.leave(request)
    later = time.monotonic() + 2 * CALM_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert len(admitted(admission, range(300))) == 300
