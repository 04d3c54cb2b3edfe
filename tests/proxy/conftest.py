from contextlib import ExitStack, closing

import pytest

from extender.proxy import Service
from tests.support.upstream import Upstream


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def upstream(stack):
    return lambda *args, **options: stack.enter_context(Upstream(*args, **options))


@pytest.fixture
def service(stack):
    return lambda *entries, **options: stack.enter_context(closing(Service(entries, **options)))
