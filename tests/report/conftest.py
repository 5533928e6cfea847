import re
from html.parser import HTMLParser

import pytest


class Page(HTMLParser):
    """The tags and visible text of HTML `source`. Parsing asserts that it is self-contained."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.source = [], "", source
        self.feed(re.sub(r"<style.*?</style>", "", source, flags=re.DOTALL))
        assert not {"script", "link", "img", "image", "iframe"} & set(self.tags)
        assert not re.search(r'@import|url\((?!#)|href="(?!#)', source)
        assert not re.search(r"\bnan\b", self.text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data

    def assert_contains(self, *texts):
        assert [text for text in texts if text not in self.text] == []

    def assert_omits(self, *texts):
        assert [text for text in texts if text in self.text] == []


@pytest.fixture
def parse_html():
    return Page
