import inspect
from importlib import import_module

from stream_bayes.cli.commands import app


def test_each_commands_work_takes_its_declared_flags():
    commands = [one.default_command for one in app.resolved_commands().values()]
    declared = [command for command in commands if hasattr(command, "__wrapped__")]
    assert len(declared) >= 16
    for command in declared:
        module = inspect.getclosurevars(command).nonlocals["module"]
        work = getattr(import_module(f"stream_bayes.cli.{module}"), command.__name__)
        inspect.signature(work).bind(**inspect.signature(command).parameters)
