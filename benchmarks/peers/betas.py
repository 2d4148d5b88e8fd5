"""The body of both loops: json.loads, and a river Beta for each group. Nothing is stored."""

import json
from collections import defaultdict

from river.proba import Beta


class Betas:
    def __init__(self, shape="flat"):
        self._is_segment = shape == "segment"
        self._betas = defaultdict(Beta)

    def update(self, lines):
        betas, is_segment = self._betas, self._is_segment
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:
                continue
            if is_segment:
                if event.get("event") != "Checkout Ended":
                    continue
                event = event["properties"]
            if (converted := event["converted"]) is not None:
                betas[event["experiment"], event["variant"]].update(converted)

    def counts(self):
        return {
            "/".join(group): [beta.alpha - 1, beta.alpha + beta.beta - 2]
            for group, beta in self._betas.items()
        }
