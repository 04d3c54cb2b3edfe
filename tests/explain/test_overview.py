from contextlib import closing

from extender.explain import overview
from extender.recording.calllog.call import Call, Payload
from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.writer import CallLog


def recording(path, calls):
    with closing(CallLog(path)) as log:
        for number, fields in enumerate(calls, 1):
            call = Call(None, number, "bind", "x", "shop", "web", "", number, 200, 1.0, "", "")._replace(**fields)
            log.append(call, Payload(b'{"Node": "a"}', b"{}"))
    return CallReader(path)


def every_page(reader, search=""):
    pages = [overview.recent_pods(reader, search)]
    while pages[-1].older:
        pages.append(overview.recent_pods(reader, search, pages[-1].older))
    return [[each.name.pod for each in page.pods] for page in pages]


def test_pages_list_each_pod_once_by_its_last_call(tmp_path):
    reader = recording(tmp_path / "calls.db", [{"pod": f"p{number}"} for number in (*range(30), 2)] + [{"pod": ""}])
    first, second = every_page(reader)
    assert (len(first), first + second) == (25, [f"p{number}" for number in (2, *range(29, 2, -1), 1, 0)])
    assert every_page(reader, "SHOP/P") == [first, second]
    assert (every_page(reader, "p29"), every_page(reader, "%")) == ([["p29"]], [[]])


def test_a_stuck_pod_that_fills_the_log_does_not_hide_older_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(overview, "RECENT_CALLS", 10)
    reader = recording(tmp_path / "calls.db", [{"pod": "early"}] + [{"pod": "stuck"}] * 20)
    assert every_page(reader) == [["stuck"], [], ["early"]]
    assert overview.recent_traffic(reader)[0].load.calls == 10


def test_a_long_history_is_not_counted_to_its_end(tmp_path):
    reader = recording(tmp_path / "calls.db", [{"pod": "stuck"}] * 301 + [{"pod": "new"}] * 2)
    counts = [(each.latest.number, each.all_counted) for each in overview.recent_pods(reader).pods]
    assert counts == [(2, True), (300, False)]


def test_traffic_has_each_extenders_calls_errors_and_latency(tmp_path):
    calls = [{"duration_ms": number} for number in range(1, 101)]
    failed = {"extender": "y", "verb": "filter", "failure": "timeout", "duration_ms": 5000}
    x, y = overview.recent_traffic(recording(tmp_path / "calls.db", [*calls, failed]))
    assert (x.load, x.last_failure, sum(each.calls for each in x.buckets)) == ((100, 0, 50, 99), None, 100)
    assert (y.by_verb, y.buckets[-1].errors, y.last_failure.id) == ({"filter": (1, 1, 5000, 5000)}, 1, 101)
