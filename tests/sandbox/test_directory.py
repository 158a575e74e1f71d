import pytest
from click.testing import CliRunner

from fleetqueue.cli import main


@pytest.mark.parametrize(
    "command, code, says",
    [
        ("up", 1, "holds other files; choose an empty directory"),
        ("status", 1, "no sandbox is running"),
        ("down", 0, "No sandbox is running"),
    ],
)
def test_a_directory_of_the_users_is_left_alone(tmp_path, command, code, says):
    (tmp_path / "kubeconfig").write_text("mine")
    result = CliRunner().invoke(main, ["sandbox", command, "--dir", str(tmp_path)])
    assert (result.exit_code, says in result.output) == (code, True), result.output
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"kubeconfig": "mine"}
