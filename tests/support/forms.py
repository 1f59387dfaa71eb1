"""Reads a page's form as a browser would submit it, following the HTML standard."""

import re
from html.parser import HTMLParser


class _Controls(HTMLParser):
    def __init__(self):
        super().__init__()
        self.found, self.select, self.textarea = {}, None, None

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        name, value = attributes.get("name"), attributes.get("value", "")
        assert name not in self.found or tag == "button", name
        if tag == "input":
            value = value.replace("\n", "")
            if attributes.get("type") == "datetime-local":
                value = re.sub("(T..:..):00$", r"\1", value)
            self.found[name] = value
        elif tag == "select":
            self.select = name
        elif tag == "option" and ("selected" in attributes or self.select not in self.found):
            self.found[self.select] = value
        elif tag == "textarea":
            self.textarea, self.found[name] = name, ""

    def handle_data(self, data):
        if self.textarea:
            self.found[self.textarea] += data

    def handle_endtag(self, tag):
        if tag == "textarea":
            self.found[self.textarea] = self.found[self.textarea].removeprefix("\n")
            self.textarea = None


def controls_of(html):
    """Return the texts that a browser sends for the form, by name."""
    parser = _Controls()
    parser.feed(re.sub("\r\n?", "\n", html).replace("\0", "\ufffd"))
    return {name: text.replace("\n", "\r\n") for name, text in parser.found.items()}
