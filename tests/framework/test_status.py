from hypothesis import given
from hypothesis import strategies as st

from extender import Rejection, Status

STATUSES = st.builds(
    lambda make, reason: make(reason),
    st.sampled_from([Status.unschedulable, Status.unresolvable]),
    st.sampled_from("xyz"),
)


@given(st.lists(st.tuples(STATUSES, st.lists(st.booleans(), min_size=4, max_size=4)), max_size=5))
def test_merged_rejections_give_each_node_its_reasons_once_and_the_gravest_code(parts):
    merged = Rejection.merged(status.where(mask) for status, mask in parts)
    for position in range(4):
        own = [status for status, mask in parts if mask[position]]
        reasons = tuple(dict.fromkeys(each.message for each in own))
        expected = [Status(max(each.code for each in own), reasons)] if own else []
        assert [each.status for each in merged if position in each.positions] == expected
