"""Writes the dashboards' JSON: python -m deploy.grafana"""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.classifiers import classifiers
from deploy.grafana.experiments import experiments
from deploy.grafana.health import health
from deploy.grafana.rates import rates

BOARDS = (rates, experiments, classifiers, health)
FOLDER = Path(__file__).with_name("dashboards")


def generated():
    """Each file's text, by its name."""
    encoder = JSONEncoder(indent=2, sort_keys=True)
    return {f"{board.__name__}.json": encoder.encode(board()) + "\n" for board in BOARDS}


if __name__ == "__main__":
    for name, text in generated().items():
        (FOLDER / name).write_text(text)
