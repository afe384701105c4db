"""The manual's examples, as they are written."""

import re
from functools import cache

from tests.support.programs import ROOT


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def archive(folder):
    """The connector whose store is not SQL."""
    return _archive_class()(f"archive://{folder}/tables.zip")


@cache
def _archive_class():
    names = {}
    exec(blocks("docs/connectors.md")[1], names)
    return names["Archive"]
