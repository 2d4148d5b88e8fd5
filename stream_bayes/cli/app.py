"""Every command, in the order that `--help` lists them."""

from importlib.metadata import version

from cyclopts import App, Group, Parameter

from stream_bayes.cli import (
    admin,
    changes,
    check,
    classifiers,
    configured,
    demo,
    init,
    people,
    plan,
    predict,
    rejects,
)

app = App(
    name="stream-bayes",
    help="Running MLE and MAP estimates over event streams, counted exactly once.",
    version=lambda: version("stream-bayes"),
    default_parameter=Parameter(negative=()),
)
_QUICK = Group.create_ordered("Without a config")
_CONFIGURED = Group.create_ordered("With a config")
_ADMIN = Group.create_ordered("Looking after a store")
_MODEL_COMMANDS = {
    "rate": "Estimate the share of events that succeed.\n\n"
    "A condition is `converted`, `status=ok` or `latency_ms<300`. The prior `5%:100` is about 5%, "
    "worth 100 trials; others are `beta:2,38`, `flat`, `jeffreys`, `pooled` and "
    "`discrete:0.1=0.5,0.2=0.5`. `--window` needs `--time`. Repeat a flag for more values.",
    "experiment": "Judge an A/B test, counting each user once.\n\n"
    "A condition is `converted` or `event=Order Completed`, and a duration is `7d`. The prior "
    "`5%:100` is about 5%, worth 100 users. Set `--expected-lift` before the test starts.\n\n"
    "Give `--goal` for a rate, and add `--count` or `--sum` for a mean. For a file with a row per "
    "user, leave out `--unit`, as in `--sum spend --adjust-by spend_before`.",
    "classify": "Learn a naive-Bayes classifier, scoring each event before learning it.\n\n"
    "Repeat `--text`, `--category` or `--number` for more fields.",
}

app.command(demo.demo, group=_QUICK)
# By name, since their flags come from the models, which are slow to import.
for _name, _help in _MODEL_COMMANDS.items():
    app.command(f"stream_bayes.cli.quick:{_name}", name=_name, help=_help, group=_QUICK)
app.command(plan.plan, group=_QUICK)
app.command(init.init, group=_CONFIGURED)
app.command(check.check, group=_CONFIGURED)
app.command(configured.run, group=_CONFIGURED)
app.command(configured.show, group=_CONFIGURED)
app.command(changes.changes, group=_CONFIGURED)
app.command(predict.predict, group=_CONFIGURED)
app.command(classifiers.freeze, group=_CONFIGURED)
app.command(people.explain, group=_CONFIGURED)
app.command(people.export, group=_CONFIGURED)
app.command(classifiers.unlearn, group=_ADMIN)
app.command(people.erase, group=_ADMIN)
app.command(rejects.rejects, group=_ADMIN)
app.command(admin.reset, group=_ADMIN)
app.command(admin.skip_gap, group=_ADMIN)
app.command(admin.backup, group=_ADMIN)
app.register_install_completion_command()
