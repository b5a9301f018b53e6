"""The one exception that stands for a user's mistake."""


class UserError(ValueError):
    """Input that cannot be used. The message names the cause and the cure; a command prints it and exits with 2."""
