"""MkDocs hooks: the command reference, equations as MathML, and links to source files outside `docs/`."""

import argparse
import html
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from cosim.cli import parser

COMMANDS_MARKER = "<!-- commands -->"
RELATIVE_LINK = re.compile(r"(?<=\]\()\.\./[^)#]+")
EQUATION = re.compile(r'(?<=class="arithmatex">)\\([(\[])(.*?)\\[)\]](?=</)', re.DOTALL)


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Fill in the command reference, and point each link to a source file at a text copy in the site."""
    folder = posixpath.dirname(page.file.src_uri)

    def link_to_copy(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(folder, link[0]))
        source = Path(config.docs_dir, target)
        if not target.startswith("../") or not source.is_file():
            return link[0]
        copy = f"source/{target.removeprefix('../')}.txt"
        if files.get_file_from_path(copy) is None:
            files.append(File.generated(config, copy, abs_src_path=str(source)))
        return posixpath.relpath(copy, folder or ".")

    if COMMANDS_MARKER in markdown:
        markdown = markdown.replace(COMMANDS_MARKER, "\n".join(command_reference(parser())))
    return RELATIVE_LINK.sub(link_to_copy, markdown)


def on_page_content(content: str, **_: object) -> str:
    """Turn LaTeX into MathML, which a browser shows without any script."""
    return EQUATION.sub(
        lambda match: convert(html.unescape(match[2]), display="block" if match[1] == "[" else "inline"), content
    )


def command_reference(command: argparse.ArgumentParser, level: int = 1) -> Iterator[str]:
    """Markdown lines with the usage and the arguments of a command, and then of its subcommands."""
    # argparse has no public way to list a parser's arguments.
    groups = [action for action in command._actions if isinstance(action, argparse._SubParsersAction)]
    arguments = [action for action in command._actions if action not in groups and action.dest != "help"]
    if level > 1:
        yield f"{'#' * level} {command.prog}\n\n{command.description or ''}\n"
        yield f"```text\n{command.format_usage()}```\n"
        if arguments:
            yield "| Argument | Meaning |\n|---|---|"
            yield from (_argument_row(action) for action in arguments if action.help != argparse.SUPPRESS)
        yield f"\n{command.epilog or ''}\n"
    for group in groups:
        for subcommand in group.choices.values():
            yield from command_reference(subcommand, level + 1)


def _argument_row(action: argparse.Action) -> str:
    name = ", ".join(action.option_strings) or action.metavar or action.dest
    meaning = html.escape((action.help or "") % vars(action), quote=False).replace("|", "&#124;")
    if action.choices:
        meaning += f" (one of {', '.join(f'`{choice}`' for choice in action.choices)})"
    return f"| `{name}` | {meaning} |"
