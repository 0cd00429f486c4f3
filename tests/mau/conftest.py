import pytest

from cryptoframe_engines.mau._command import main


@pytest.fixture
def command(capsys):
    """Runs `python -m engines.mau` in this process, and gives its status, output and errors."""

    def run(*arguments):
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
