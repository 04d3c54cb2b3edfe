import pytest


@pytest.fixture
def no_tracebacks(caplog):
    """Filter and bind answer a crash with status 200, so only the log tells it from a refusal."""
    yield
    assert [record.exc_text for record in caplog.get_records("call") if record.exc_info] == []
