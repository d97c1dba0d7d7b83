"""Takes docs/explain.png: the page of a model, and below it the three other tabs. Needs Chromium and its driver.

python tools/draw_explain.py MODEL [flags of tileweld explain]

It needs the `test` extra too.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from browser import chromium, settle, show
from PIL import Image, ImageOps

from tileweld.cli.main import main

PICTURE = Path(__file__).parents[1] / "docs" / "explain.png"
WIDTH, HEIGHT, TAB_HEIGHT = 1440, 800, 392
NARROWER = 1215  # a window in which the tabs get a third of the picture's width
LINE = "#c9ced6"


def draw(session, page):
    picture = Image.new("RGB", (WIDTH, HEIGHT + 1 + TAB_HEIGHT), LINE)
    show(session, page, WIDTH, HEIGHT)
    picture.paste(Image.open(io.BytesIO(session.get_screenshot_as_png())))
    show(session, page, NARROWER, HEIGHT)
    for position, key in enumerate("234"):
        session.find_element("tag name", "body").send_keys(key)
        settle(session)
        tab = Image.open(io.BytesIO(session.find_element("id", "views").screenshot_as_png))
        picture.paste(tab.crop((0, 0, WIDTH // 3, TAB_HEIGHT)), (position * WIDTH // 3, HEIGHT + 1))
    return ImageOps.expand(picture, 1, LINE).quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


if __name__ == "__main__":
    programs = [shutil.which(name) or sys.exit(f"{name} is not installed") for name in ("chromium", "chromedriver")]
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        if status := main(["explain", *sys.argv[1:], "--html", str(page)]):
            sys.exit(status)
        with chromium(*programs) as session:
            draw(session, page).save(PICTURE, optimize=True)
    print(f"wrote {PICTURE}")
