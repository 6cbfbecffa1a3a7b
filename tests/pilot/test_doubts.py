from towline_pilot.doubts import Doubts


def test_a_result_stands_unless_a_signal_follows_at_once():
    doubts, verdicts = Doubts(), {}
    for name, ended_at, runtime in (
        ("early", 9.0, 1),
        ("just before", 9.99, 1),
        ("long", 9.5, 100),
        ("after", 10.1, 1),
    ):
        doubts.hold(ended_at, runtime, lambda stands, name=name: verdicts.update({name: stands}))
    doubts.settle(9.05)
    assert verdicts == {}
    doubts.settle(10.0)
    doubts.signalled = True
    doubts.settle(20.0)
    assert verdicts == {"early": True, "just before": False, "long": False, "after": False}
