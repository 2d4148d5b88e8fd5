"""Every command, in the order that `--help` lists them."""

from importlib.metadata import version

from cyclopts import App, Group, Parameter

from stream_bayes.cli import check, configured, demo, init, predict, quick, rejects, upkeep

app = App(
    name="stream-bayes",
    help="Running MLE and MAP estimates over event streams, counted exactly once.",
    version=lambda: version("stream-bayes"),
    default_parameter=Parameter(negative=()),
)
_QUICK = Group.create_ordered("Without a config")
_CONFIGURED = Group.create_ordered("With a config")
_UPKEEP = Group.create_ordered("Looking after a store")

app.command(demo.demo, group=_QUICK)
app.command(quick.rate, group=_QUICK)
app.command(quick.experiment, group=_QUICK)
app.command(quick.classify, group=_QUICK)
app.command(init.init, group=_CONFIGURED)
app.command(check.check, group=_CONFIGURED)
app.command(configured.run, group=_CONFIGURED)
app.command(configured.show, group=_CONFIGURED)
app.command(predict.predict, group=_CONFIGURED)
app.command(rejects.rejects, group=_UPKEEP)
app.command(upkeep.reset, group=_UPKEEP)
app.command(upkeep.skip_gap, group=_UPKEEP)
app.command(upkeep.backup, group=_UPKEEP)
app.register_install_completion_command()
