"""The HTTP page's examples, against a server of that page's config."""

import os
import subprocess
import sys

from tests.services import require
from tests.test_docs import BLOCK, ROOT

PROGRAMS = {"sh": "bash", "python": sys.executable}


def test_the_examples_get_the_answers_that_are_shown(serve):
    require("curl")
    config, _, *examples = BLOCK.finditer((ROOT / "docs/http.md").read_text("utf-8"))
    server = serve(config["body"])
    for example in examples:
        code = example["body"].replace("localhost:8420", server.url.removeprefix("http://"))
        printed = subprocess.check_output(
            [PROGRAMS[example["language"]], "-c", code], env={"PATH": os.environ["PATH"]}, text=True
        )
        assert printed.startswith(example["output"].replace("\n", "")), code
        server.counted("routing")
