import pytest

import kernel_twins


@pytest.fixture(scope="session", autouse=True)
def patches():
    kernel_twins.replaced()
