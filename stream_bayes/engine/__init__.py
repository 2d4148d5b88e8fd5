"""From a source's batch to a report, for any kind of model. See docs/contributing.md."""
