import functools

import pytest

from tfpacbayes.encoders.preset import EncoderName
from tfpacbayes.errors import EncoderError


@pytest.fixture(autouse=True)
def _needs_the_extra():
    pytest.importorskip("keras_hub", reason="needs the extra `encoders`")


@pytest.fixture(scope="session")
def preset():
    """Fetches a real model, or skips the test where none can be downloaded."""

    @functools.cache
    def fetch(name):
        try:
            return EncoderName.of(name).fetch()
        except EncoderError as error:
            pytest.skip(str(error))

    return fetch
