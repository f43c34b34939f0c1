import threading

from nodule_tools.two_at_once import AHEAD, two_at_once


def test_two_run_together_and_come_back_in_order_with_their_errors():
    together = threading.Barrier(2, timeout=20)

    def work(n):
        together.wait()
        return 12 // n

    first, error, *rest = two_at_once(work, [1, 0, 2, 3, 4, 6])
    assert (first, type(error), rest) == (12, ZeroDivisionError, [6, 4, 3, 2])


def test_a_caller_that_stops_leaves_the_rest_undone():
    begun = []
    results = two_at_once(begun.append, range(100))
    next(results)
    results.close()
    assert 1 <= len(begun) <= AHEAD
