"""The exception for wrong input, as opposed to a bug."""


class InputError(ValueError):
    """Something that the user can fix. The message names the file, line or flag, and the fix."""
