"""The worker process that turns HTML into Markdown. It ends when its input does.

Each line of JSON in gets two lines out: the page's bare text, which is quick whatever the page, and then
the real answer. If time runs out between them the process ends itself, and the first line stands.
"""

import faulthandler
import json
import re
import sys
from contextlib import suppress
from html import unescape

import lxml.etree
import lxml.html
from markdownify import markdownify
from readability import Document

_MIN_ARTICLE_BYTES = 100
_UNSEEN = re.compile(r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1\s*>|\Z)", re.IGNORECASE | re.DOTALL)
_BREAK = re.compile(r"</?(?:p|div|br|li|tr|td|th|h[1-6]|pre|title)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"<[a-zA-Z/!?][^<>]*>")
# A browser reads on past these, where lxml would drop the rest of the page.
_END = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)
# lxml refuses to store these.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _bare_text(html: str) -> str:
    text = _TAG.sub("", _BREAK.sub("\n", _UNSEEN.sub("", html)))
    with suppress(ValueError):  # A character reference of thousands of digits.
        text = unescape(text)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def _markdown(html: str) -> str:
    # Escapes would turn snake_case into snake\_case, for a reader that does not render them.
    return markdownify(
        html, bs4_options="lxml", heading_style="ATX", escape_underscores=False, escape_asterisks=False
    ).strip()


def _headline(page: lxml.html.HtmlElement, article: str) -> str:
    """Return the page's headline, if the article left it out: an `h1` that the title repeats."""
    title = " ".join(page.findtext(".//title", "").split())
    headings = (" ".join(h1.text_content().split()).rstrip("¶# ") for h1 in page.iter("h1"))
    headline = next((text for text in headings if text and title.startswith(text)), "")
    opening = article.partition("\n")[0]
    kept = (opening.startswith("#") and headline in opening) or f"# {headline}\n" in article
    return "" if kept or not headline else f"# {headline}\n\n"


def _extract(html: str, url: str, raw: bool) -> tuple[str, str]:
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True)
    page = lxml.html.document_fromstring(_END.sub("", html).encode(), parser=parser)
    if parser.error_log.filter_from_fatals():
        raise ValueError("the parser gave up part of the way, as it does on deep nesting")
    lxml.etree.strip_elements(page, "script", "style", "template", "svg", with_tail=False)
    for image in page.xpath("//img[starts-with(@src, 'data:')]"):
        image.set("src", "")
    with suppress(ValueError):  # A bad <base> leaves the links as they are.
        page.make_links_absolute(url, handle_failures="discard")
    whole = lxml.html.tostring(page, encoding="unicode")
    if not raw:
        with suppress(Exception):
            article = _markdown(Document(whole).summary(html_partial=True))
            if len(article.encode()) >= _MIN_ARTICLE_BYTES:
                return "readability", _headline(page, article) + article
    return "raw-html", _markdown(whole)


def _serve() -> None:
    for line in sys.stdin.buffer:
        html, url, raw, limit, seconds = json.loads(line)
        html = _CONTROLS.sub(" ", html)
        extraction, text = "raw-html", _bare_text(html)
        print(json.dumps([extraction, text[:limit]]), flush=True)
        # This timer fires even inside a call to C, and even if the parent has been killed.
        faulthandler.dump_traceback_later(seconds, exit=True)
        with suppress(Exception):
            extraction, text = _extract(html, url, raw)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps([extraction, text[:limit]]), flush=True)


if __name__ == "__main__":
    _serve()
