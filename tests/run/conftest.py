import pytest

from singa import cli


@pytest.fixture
def singa(capsys):
    """Runs the command and checks its exit `status`. Returns its output, or for a failure its error."""

    def call(*arguments, status=0):
        found, printed = cli.main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return call
