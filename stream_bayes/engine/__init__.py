"""From a source's batch to a report, in the order that an event travels:

worker        polls each source, and retries what fails
committer     one transaction per batch: checkpoints, facts, counts and rejects
model_batch   one model's part of it: validate, deduplicate, extract, fold
deltas        adds the signed counts to the totals, the history and the changelog
replicas      follow that changelog, for models that keep their counts in memory
snapshot      the stored counts, as an operator reads them
reporter      reports, history and predictions

What only one kind of model needs is in `rates`, `experiments` and `classifiers`, and `publishing`
sends changes on. `registration` ties a config's models to a store's, `upgrade` migrates older
formats, `maintenance` compacts and expires, and `erasure` removes a person.
"""
