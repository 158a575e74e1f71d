"""What import-linter's contracts cannot say about the packages."""

import grimp

from fleetqueue.scheduler.registry import PLUGINS

FOR_COMMANDS = {"__main__", "admin", "cli", "dashboard", "sandbox"}


def test_a_module_that_only_commands_use_is_not_in_the_operators_packages():
    graph = grimp.build_graph("fleetqueue", cache_dir=None)
    used = graph.find_upstream_modules("fleetqueue.app", as_package=True)
    used |= {plugin.__module__ for plugin in PLUGINS}
    unused = [
        module
        for module in graph.find_descendants("fleetqueue") - used
        if module.split(".")[1] not in {"app", *FOR_COMMANDS} and not graph.find_children(module)
    ]
    assert unused == []
