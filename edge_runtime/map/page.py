"""One HTML page with its scripts inside, which may fetch nothing but what the user named."""

import base64
import hashlib
import html
import re
from importlib.resources import files
from string import Template
from urllib.parse import urlsplit

import msgspec

from edge_runtime.errors import DataError
from edge_runtime.map.content import Overview


def page(overview: Overview | None, tiles: str | None) -> str:
    """Without an overview, the page asks its server for one every other second."""
    own = files(__package__)
    leaflet = files("xstatic.pkg.leaflet") / "data"
    library = re.sub(r"//# sourceMappingURL=.*", "", (leaflet / "leaflet.js").read_text("utf-8"))
    script = library + (own / "map.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = [
        "default-src 'none'",
        f"script-src 'sha256-{digest}'",
        "style-src 'unsafe-inline'",
        f"img-src data: {tile_origin(tiles) if tiles else ''}",
        "connect-src 'none'" if overview else "connect-src 'self'",
    ]
    data = msgspec.json.encode({"overview": overview, "tiles": tiles}).decode()
    return Template((own / "map.html").read_text("utf-8")).substitute(
        policy=html.escape("; ".join(policy)),
        style=(leaflet / "leaflet.css").read_text("utf-8") + (own / "map.css").read_text("utf-8"),
        data=data.replace("<", "\\u003c"),  # so that no id can end the element
        script=script,
    )


def tile_origin(tiles: str) -> str:
    """Raises `DataError` unless this is a tile server's address."""
    found = re.match(r"https?://(\{s\}\.)?[-\w.]+(:\d+)?(?=/)", tiles)
    if not found or "{z}" not in urlsplit(tiles).path + urlsplit(tiles).query:
        raise DataError(f"{tiles!r} is no tile address, such as https://HOST/{{z}}/{{x}}/{{y}}.png")
    return found[0].replace("{s}", "*")
