import pytest

import cryptoframe as cf
from cryptoframe_engines._common.softhsm import throwaway_token
from support.tokens import RemoteToken, add_token


@pytest.fixture
def mau():
    with cf.open("mau:pace=false") as engine:
        yield engine


@pytest.fixture
def second_token(softhsm):
    """Ask for it before `token`: SoftHSM looks for tokens when it starts."""
    with cf.open(add_token(softhsm, "second").spec) as engine:
        yield engine


@pytest.fixture
def remotes():
    with throwaway_token("a") as a, throwaway_token("b") as b:
        both = RemoteToken(a), RemoteToken(b)
        for remote in both:
            remote.start()
        yield both
        for remote in both:
            remote.kill()
