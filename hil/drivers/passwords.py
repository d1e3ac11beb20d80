"""The password of a device, which a scenario keeps in a file of its own."""

from hil.driver import CannotListen

MAX_CHARACTERS = 1000


def read_password(path: str | None) -> str | None:
    """The text of the file, without the end of its line. None for no file. Raises CannotListen, so no run starts."""
    if path is None:
        return None
    try:
        with open(path, encoding="utf-8-sig") as file:
            password = file.read(MAX_CHARACTERS + 3).rstrip("\r\n")
    except OSError as error:
        raise CannotListen(f"the `password_file` {path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError:
        password = ""
    if not 0 < len(password) <= MAX_CHARACTERS or not password.isprintable():
        raise CannotListen(f"the `password_file` {path} must hold the password alone, as one line of UTF-8")
    return password
