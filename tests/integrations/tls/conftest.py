import pytest

from support.tls import ROOT, key_file_contents, new_context, pem


@pytest.fixture
def files(tmp_path):
    """A folder with `root.pem`, and `peer.pem`: an ordinary key and its chain."""
    (tmp_path / "root.pem").write_bytes(pem(ROOT))
    (tmp_path / "peer.pem").write_bytes(key_file_contents())
    return tmp_path


@pytest.fixture
def ordinary(files):
    """Makes contexts that have a key from a file."""

    def make(side, **options):
        context = new_context(side, **options)
        context.load_cert_chain(files / "peer.pem")
        return context

    return make
