"""The operating system's signals that must not end or suspend a process while it drives devices."""

import signal

_HARMLESS = ("SIGCHLD", "SIGCONT", "SIGINFO", "SIGURG", "SIGWINCH")
"""By default, these neither end nor suspend a process."""
_FAULTS = ("SIGABRT", "SIGBUS", "SIGEMT", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP")
"""After a crash, no Python code can run: a handler would return to the faulty instruction."""


def signals_named(*names: str) -> set[int]:
    """The numbers of those of the named signals that this operating system has."""
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


def unhandled_signals() -> list[int]:
    """Each signal that can be caught, and that would now end or suspend this process.

    One that the program handles itself or ignores, as SIGHUP under nohup, is not among them.
    """
    numbers = signal.valid_signals() - signals_named("SIGKILL", "SIGSTOP", *_HARMLESS, *_FAULTS)
    return [number for number in sorted(numbers) if signal.getsignal(number) == signal.SIG_DFL]
