"""How every command ends: plain lines on standard error, in the command line's own words."""

import re
import signal
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import click

# Quoted text is the user's own, so it is matched first and left alone.
_MENTION = re.compile(
    r"""
    "[^"]*" | (?<!\w)'[^']*'
    | (?<![\w/.\\-]) (?P<name>[a-z_]+)
      (?P<assigned> = (?P<value> '"' | "[^"]*" | \["[^"]*"\] | \[\.\.\.\] | True | False | \d+ )? )?
      (?![\w/\\] | \.\w)
    """,
    re.VERBOSE,
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(message: str, options: Collection[str]) -> str:
    """Respell the Python arguments in a message: `decimal=","` becomes `--decimal ","`."""

    def respell(match: re.Match[str]) -> str:
        name, value = match["name"], (match["value"] or "").strip("[]")
        if name not in options:
            return match[0]
        # A plain word, such as "missing", names an option only where the sentence says so.
        subject = not match.start() and message.startswith((" must", " holds"), match.end())
        if not (match["assigned"] or "_" in name or name == "tol" or subject):
            return match[0]
        if value == "False":
            return flag(f"no_{name}")
        return flag(name) if value in ("", "...", "True") else f"{flag(name)} {value}"

    return _MENTION.sub(respell, message)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM skips all clean-up, which would leave drafts of the output behind."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Lower memory_limit, or use a smaller model."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return str(error)


class Command(click.Command):
    """A command that turns the library's errors and warnings into one line each."""

    def invoke(self, ctx: click.Context) -> Any:
        options = set(ctx.params)

        def show(message: Warning | str, *_: Any, **__: Any) -> None:
            click.echo(f"Warning: {with_flags(str(message), options)}", err=True)

        try:
            with _unwinding_on_sigterm(), warnings.catch_warnings():
                warnings.showwarning = show
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            raise click.ClickException(with_flags(_explain(error), options)) from error

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
