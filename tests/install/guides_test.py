"""The code in the guides is code of the examples, which other tests build and run."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {"c": (".c",), "cpp": (".cc", ".cu"), "cmake": (".txt",), "prototxt": (".pbtxt",)}


def squeezed(code):
    return " ".join(code.split())


class GuidesTest(unittest.TestCase):
    def test_each_snippet_stands_in_an_example(self):
        files = [path for path in (ROOT / "examples").glob("*/*") if path.is_file()]
        for guide in ("c.md", "custom-operators.md", "embedding.md", "functions.md", "install.md"):
            text = (ROOT / "docs" / guide).read_text()
            snippets = re.findall(rf"^```({'|'.join(SOURCES)})\n(.*?)^```", text, re.M | re.S)
            self.assertTrue(snippets, guide)
            for language, code in snippets:
                examples = [f.read_text() for f in files if f.suffix in SOURCES[language]]
                with self.subTest(guide=guide, code=code):
                    self.assertTrue(any(squeezed(code) in squeezed(text) for text in examples))


if __name__ == "__main__":
    unittest.main()
