import uuid

import pytest


@pytest.fixture
def parent():
    """A project that no other test uses."""
    return f"projects/p{uuid.uuid4().hex[:12]}/locations/default"
