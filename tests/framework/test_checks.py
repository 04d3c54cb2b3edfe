import pytest

from extender import InputError, Plugin, Status, column
from extender.testing import evaluate, node, pod


def plain(self, cycle, node):
    return None


async def awaited(self, cycle, node):
    return None


def yielding(self, cycle, node):
    yield 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"fliter": plain}, "did you mean filter"),
        ({"preBind": plain}, "did you mean pre_bind"),
        ({"normalise_score": plain}, "did you mean normalize_score"),
        ({"filter": awaited}, "async def"),
        ({"score": yielding}, "not yield"),
        ({"pre_filter": plain}, r"write def pre_filter\(self, cycle\)"),
        ({"filter": staticmethod(plain)}, "plain method"),
        ({"watches": "Service"}, "comma"),
    ],
)
def test_a_mistake_fails_when_the_class_is_defined(members, message):
    with pytest.raises(InputError, match=message):
        type("Mine", (Plugin,), members)


def test_a_hook_from_a_mixin_is_checked_too():
    with pytest.raises(InputError, match="async def"):
        type("Mine", (type("Mixin", (), {"reserve": awaited}), Plugin), {})


def test_a_helper_may_be_named_like_the_hook_beside_it():
    mine = type("Mine", (Plugin,), {"filter": plain, "filters": plain})
    assert evaluate(mine, pod(), node("a")).feasible == ["a"]


def test_a_column_needs_a_return_annotation():
    with pytest.raises(InputError, match="return annotation"):
        column(lambda node: 1)


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_a_wait_needs_a_real_timeout(seconds):
    with pytest.raises(ValueError, match="timeout"):
        Status.wait(seconds)
