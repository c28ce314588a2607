"""The usual font, cut down. Each PDF embeds a subset of its font, which takes longer to make than the plot to draw."""

import atexit
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from matplotlib.font_manager import FontEntry, findfont, fontManager

_FAMILY = "DejaVuSansLatin"
_CHARACTERS = [*range(0x20, 0x100), ord("\N{MINUS SIGN}"), ord("\N{EN DASH}")]
_NAME_RECORDS = (1, 3, 4, 6)


@cache
def latin_font() -> str:
    """Its family, which Matplotlib knows for the rest of the process."""
    from fontTools import subset

    options = subset.Options(
        layout_features=[], legacy_kern=True, glyph_names=True, drop_tables=["FFTM", "GSUB", "GPOS", "GDEF", "MATH"]
    )
    font, subsetter = subset.load_font(str(findfont("DejaVu Sans")), options), subset.Subsetter(options)
    subsetter.populate(unicodes=_CHARACTERS)
    subsetter.subset(font)
    for record in font["name"].names:  # files tell fonts apart by these
        if record.nameID in _NAME_RECORDS:
            record.string = _FAMILY
    atexit.register(shutil.rmtree, folder := mkdtemp(), ignore_errors=True)
    font.save(file := Path(folder, "latin.ttf"))
    fontManager.ttflist.append(FontEntry(str(file), name=_FAMILY))
    return _FAMILY
