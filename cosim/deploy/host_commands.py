"""Runs programs on a host, and chooses the services' user. Sent to the host: standard library only."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SERVICE_USER = "gridloop"


class RemoteHelperError(Exception):
    """A request that failed on the host. The message gives the cause, and what to do."""


def find(program: str) -> str | None:
    """A program's path, from the login's PATH or the system's folders. None if it is not installed."""
    return shutil.which(program) or shutil.which(program, path=SYSTEM_PATH)


def environment() -> dict[str, str]:
    """The environment variables of an install or a service. The login's own, such as PYTHONPATH, are left out."""
    return {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "HOME": str(Path.cwd() / "work")}


def was_root() -> bool:
    """Whether this process started as root, and so can become root again after `drop_privileges`."""
    return os.getresuid()[2] == 0


def call(*command: str | Path, within_s: float = 60, as_root: bool = False, input_text: str = "") -> str:
    """Runs a program with `input_text` as its standard input, and returns its output.

    Raises RemoteHelperError with the last line of its error output.
    """
    words = list(map(str, command))
    name, regain = Path(words[0]).name, as_root and was_root()
    if as_root:
        words = [*([] if regain else [find("sudo") or "sudo", "-n"]), find(words[0]) or words[0], *words[1:]]
    try:
        done = subprocess.run(
            words,
            input=input_text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=within_s,
            env=environment() | {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"},
            preexec_fn=(lambda: os.setresuid(0, 0, 0)) if regain else None,
        )
    except subprocess.TimeoutExpired:
        raise RemoteHelperError(f"{name} did not end within {within_s:g} s") from None
    except OSError as error:
        raise RemoteHelperError(f"{name} does not start: {error.strerror}") from None
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2][-400:]
        raise RemoteHelperError(last or f"{name} ended with code {done.returncode}")
    return done.stdout


def account(wanted: str | None, create: bool) -> pwd.struct_passwd:
    """The user that the services run as. Without `create`, one that does not exist yet has the ids of root."""
    if os.getuid() != 0:
        if wanted not in (None, (own := pwd.getpwuid(os.getuid())).pw_name):
            raise RemoteHelperError(
                f"the login is {own.pw_name}, not {wanted}; log in as {wanted} or root, or remove `user`"
            )
        return own
    name = wanted or SERVICE_USER
    try:
        found = pwd.getpwnam(name)
    except KeyError:
        home = f"/var/lib/{name}"
        if not create:
            return pwd.struct_passwd((name, "", 0, 0, "", home, ""))
        options = "--system", "--user-group", "--create-home", "--home-dir", home, "--shell", "/usr/sbin/nologin"
        try:
            call("useradd", *options, name, as_root=True)
        except RemoteHelperError as error:
            raise RemoteHelperError(
                f"the user {name} cannot be made ({error}); make it, or name another as `user`"
            ) from None
        return pwd.getpwnam(name)
    if found.pw_uid == 0:
        raise RemoteHelperError(f"{name} has root's rights; name an unprivileged `user`")
    return found


def drop_privileges(user: pwd.struct_passwd) -> None:
    """Changes to `user`. Root remains as the saved user ID, for systemd. Child processes do not inherit it."""
    if os.getuid() != user.pw_uid:
        os.initgroups(user.pw_name, user.pw_gid)
        os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
        os.setresuid(user.pw_uid, user.pw_uid, 0)
