"""Turns a template into a page that needs no other file: BokehJS, our scripts, the style and the data are inside it."""

import base64
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from cosim.core.atomic import write_whole

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("cosim.report", "."), autoescape=True)
STATIC = Path(__file__).with_name("static")
_BOKEH_FILES = ("bokeh.min.js", "bokeh-api.min.js")
_encoder = msgspec.json.Encoder(enc_hook=lambda value: np.asarray(value).tolist())


def render_page(
    template: str,
    main: str,
    data: Mapping[str, Any],
    modules: Sequence[Path] = (),
    styles: Sequence[Path] = (),
    **values: Any,
) -> str:
    """The page of a template with its `values`. It runs the module `main`, which reads `data` with `pageData(name)`.

    The modules of `static/` and the further `modules` import each other as `gridloop/NAME.js`.
    """
    imports = {
        f"gridloop/{path.name}": f"data:text/javascript;base64,{base64.b64encode(path.read_bytes()).decode()}"
        for path in (*sorted(STATIC.glob("*.js")), *modules)
    }
    return TEMPLATES.get_template(template).render(
        css=Markup("\n".join(path.read_text("utf-8") for path in (*sorted(STATIC.glob("*.css")), *styles))),
        libraries=[Markup(path.read_text("utf-8")) for path in _bokeh_paths()],
        import_map=in_script({"imports": imports}),
        main=in_script(main),
        page_data={name: in_script(content) for name, content in data.items()},
        **values,
    )


def write_page(folder: Path, page: str) -> Path:
    """Writes `report.html` into the folder, and returns its path."""
    write_whole(folder / "report.html", page.encode("utf-8", "replace"))
    return folder / "report.html"


def in_script(content: Any) -> Markup:
    """JSON that is safe inside a `<script>` element, whatever names it holds. NaN becomes null."""
    return Markup(_encoder.encode(content).replace(b"<", rb"\u003c").decode())


def _bokeh_paths() -> list[Path]:
    """The paths of BokehJS. They are found without importing Bokeh, which would take a second."""
    spec = find_spec("bokeh")
    assert spec is not None and spec.origin is not None
    return [Path(spec.origin).parent / "server" / "static" / "js" / name for name in _BOKEH_FILES]
