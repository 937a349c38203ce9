"""HTML in which a string is text, unless these functions made it."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1, td, th, figcaption { overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d7dce3; }
img { max-width: 100%; }
figure { margin: 1rem 0; }
figcaption { font-weight: 600; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .25rem .75rem .25rem 0; border-bottom: 1px solid #eceff3; }
.scroll { overflow-x: auto; }
.scroll td, .scroll th { white-space: nowrap; font-size: .9rem; }
.bars td:first-child { width: 28%; }
.bars td:nth-child(2) { width: 8em; text-align: right; }
.bar { display: block; height: .9rem; min-width: 1px; background: #2b6cb0; }
.claim { font-size: 1.25rem; }
.note { color: #556070; font-size: .9rem; }
.passed, .refused, .warning { padding: .6rem 1rem; border-left: 4px solid; }
.passed { background: #e9f6ee; border-color: #23804a; }
.refused { background: #fdecec; border-color: #b42626; }
.warning { background: #fff6e0; border-color: #b07a00; }
"""
# Even a mistake in escaping could then neither run a script nor fetch anything.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Markup(str):
    """A string that is HTML already."""


def join(parts: Iterable[object]) -> Markup:
    """Concatenates, escaping whatever is not markup."""
    return Markup("".join(p if isinstance(p, Markup) else html.escape(str(p)) for p in parts))


def tag(name: str, *children: object, **attributes: str) -> Markup:
    """An element. Write the attribute `class` as `class_`."""
    written = "".join(
        f' {key.rstrip("_")}="{html.escape(text)}"' for key, text in attributes.items()
    )
    closing = "" if name in ("img", "meta") else f"</{name}>"
    return Markup(f"<{name}{written}>{join(children)}{closing}")


def note(text: str) -> Markup:
    """A paragraph in small print."""
    return tag("p", text, class_="note")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    """A table that scrolls sideways on a narrow screen."""
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag(
        "div",
        tag("table", tag("tr", *(tag("th", cell) for cell in header)), *body),
        class_="scroll",
    )


def bars(rows: Sequence[tuple[str, str, float, float]]) -> Markup:
    """A bar chart from each row's name, printed figure, start and end. Its text stays text."""
    longest = max(max(start, end) for *_, start, end in rows)

    def bar(start: float, end: float) -> Markup:
        left, right = (
            100 * max(0, edge) / longest if longest > 0 else 0 for edge in sorted((start, end))
        )
        return tag("span", class_="bar", style=f"margin-left:{left:.2f}%;width:{right - left:.2f}%")

    cells = ((name, figure, bar(start, end)) for name, figure, start, end in rows)
    return tag(
        "table", *(tag("tr", *(tag("td", cell) for cell in row)) for row in cells), class_="bars"
    )


def page(title: str, body: Iterable[object]) -> str:
    """A whole document that needs no other file."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n"
