from tests.cli.reference import PAGE, page


def test_the_command_reference_is_in_step_with_the_commands():
    assert PAGE.read_text(encoding="utf-8") == page(), "Rewrite it with: python -m tests.cli.reference"
