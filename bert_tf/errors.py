"""The one exception that means "the input is wrong", as opposed to "the program is wrong"."""


class InputError(ValueError):
    """Something that the user can fix. The message names the file, line or flag, and the fix."""
