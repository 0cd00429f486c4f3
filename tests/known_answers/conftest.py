import pytest

import cryptoframe as cf


@pytest.fixture
def engine(request):
    """The engine, or the engine on the module, that the test is parametrised with."""
    spec = request.param
    if spec not in ("software", "mau"):
        module = request.getfixturevalue(spec)
        spec = getattr(module, "spec", module)
    with cf.open(spec, allow_weak=True) as engine:
        yield engine
