"""What every target must do. A test that `needs` something is not generated for a target with that gap."""

import time

import pytest

from tests.targets.conformance.support import Shop
from tests.targets.registry import DESTINATIONS


def pytest_generate_tests(metafunc):
    if "destination" not in metafunc.fixturenames:
        return
    wanted = getattr(metafunc.function, "needs", set())
    cases = getattr(metafunc.function, "cases", None)
    parameters = [
        pytest.param(name, *case, id="-".join(map(str, (name, *case))), marks=[pytest.mark.slow] * fixture.is_slow)
        for name, fixture in DESTINATIONS.items()
        if not fixture.gaps.keys() & wanted
        for case in ([(case,) for case in cases(fixture)] if cases else [()])
    ]
    metafunc.parametrize(["destination", *["case"] * bool(cases)], parameters, indirect=["destination"])


@pytest.fixture(scope="session")
def destinations():
    created = {}
    yield created
    for destination in created.values():
        destination.drop()


@pytest.fixture
def destination(request, destinations, tmp_path_factory):
    name = request.param
    if name not in destinations:
        destinations[name] = DESTINATIONS[name](request, tmp_path_factory.mktemp(name))
    return destinations[name]


@pytest.fixture
def shop(destination, tmp_path):
    return Shop(tmp_path / "shop.db", destination)


@pytest.fixture
def without_a_url(shop, monkeypatch):
    for name, value in shop.destination.connection_environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def time_zone():
    """Sets this process's zone, which several drivers make their sessions'."""
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            patch.setenv("PGTZ", name)
            time.tzset()

        yield set_zone
    time.tzset()
