import pytest

from tests.promises.surface import REGENERATE, SURFACES, pinned_file, verdict


@pytest.mark.parametrize("name", SURFACES)
def test_what_users_rely_on_is_as_it_was_pinned(name):
    if message := verdict(pinned_file(name).read_text().splitlines(), list(SURFACES[name]())):
        pytest.fail(f"tests/promises/{name}.txt: {message}", pytrace=False)


@pytest.mark.parametrize(
    ("now", "opening"),
    [
        (["m.f(a: int, b: str='x') -> None", "m.g() -> None"], "Only additions"),
        (["m.f(a: int, b: str='x', c: int=0, *, d: int=0) -> None"], "Only additions"),
        ([], "A BREAK"),
        (["m.g(a: int, b: str='x') -> None"], "A BREAK"),
        (["m.f(a: int) -> None"], "A BREAK"),
        (["m.f(a: int, b: str='y') -> None"], "A BREAK"),
        (["m.f(a: int, b: str='x') -> int"], "A BREAK"),
        (["m.f(a: int, *, b: str='x') -> None"], "A BREAK"),
        (["m.f(a: int, c: int=0, b: str='x') -> None"], "A BREAK"),
        (["m.f(a: int, b: str='x', *, c: int) -> None"], "A BREAK"),
        (["m.f: int"], "A BREAK"),
    ],
)
def test_the_message_tells_an_addition_from_a_break(now, opening):
    message = verdict(["m.f(a: int, b: str='x') -> None"], now)
    assert message.startswith(opening)
    assert REGENERATE in message
