from contextlib import ExitStack

import pytest

from tests.support.world import World


@pytest.fixture
def world():
    with ExitStack() as stack:

        def make(*manifests, **options):
            made = World(*manifests, **options)
            stack.callback(made.engine.stop)
            stack.callback(made.scheduler.stop)
            return made

        yield make
