import pytest

import cryptoframe as cf


@pytest.fixture
def engine(request):
    """The engine, or the engine on the module, that the test is parametrised with."""
    spec = request.param
    if spec == "mau":
        spec = "mau:pace=false"
    elif spec != "software":
        module = request.getfixturevalue(spec)
        spec = getattr(module, "spec", module)
    with cf.open(spec, allow_weak=True) as engine:
        yield engine
