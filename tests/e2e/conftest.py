import pytest

from tests.support.partner import Partner


@pytest.fixture
def partner(shared_plane, tmp_path):
    with Partner(shared_plane, tmp_path) as running:
        yield running
