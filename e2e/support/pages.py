"""Runs the commands of a page of the manual, and compares their output with what it shows."""

import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from e2e.support.commands import Background
from e2e.support.waiting import eventually

ROOT = Path(__file__).parents[2]
# A reader would repeat these until the fleet has caught up. Any other command gets one try.
READ_ONLY = re.compile(r"fleetqueue (status|nodes|jobs|why|logs|doctor)\b|kubectl (get|auth) ")
AGE = re.compile(r"(?<!\S)(\d+[ms])+(?!\S)")


def steps(page):
    """Each `$ command` in a console block, with the lines that are shown below it."""
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"console"}, f"{page} has untested blocks"
    for _, block in blocks:
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command, shown


def is_printed(shown, output):
    """Ages and column widths may differ, and `…` stands for any text."""

    def plain(line):
        return " ".join(AGE.sub("AGE", line).split())

    pattern = ".*".join(re.escape(part.strip()) for part in plain(shown).split("…"))
    return any(re.fullmatch(pattern, plain(line)) for line in output.splitlines())


class Terminal:
    def __init__(self, directory):
        self.output = ""
        """Of the last command that was followed."""
        self._started = set()
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_STATE_HOME": str(directory),
            "KUBECACHEDIR": str(directory / "kubectl"),
            "KUBECONFIG": str(directory / "none"),  # never the developer's own clusters
        }

    def run(self, command):
        """Each subcommand of `fleetqueue` starts from cold once, and is forked after that."""
        words = shlex.split(command)
        if (subcommand := tuple(words[:2])) in self._started:
            with Background(*words[1:], env=self.env, cwd=ROOT) as process:
                output = process.stdout.read()
                return subprocess.CompletedProcess(words, process.wait(), output)
        if words[0] == "fleetqueue":
            self._started.add(subcommand)
        return subprocess.run(
            words,
            cwd=ROOT,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )

    def follow(self, command, shown):
        if READ_ONLY.match(command):
            eventually(partial(self.mismatch, command, shown), "")
        else:
            assert self.mismatch(command, shown) == ""

    def mismatch(self, command, shown):
        """Empty if the command succeeds and prints what the page shows."""
        result = self.run(command)
        self.output = result.stdout
        self._paste_exports(result.stdout)
        missing = [line for line in shown if not is_printed(line, result.stdout)]
        if result.returncode or missing:
            return f"`{command}` exited with {result.returncode}, lacks {missing}:\n{result.stdout}"
        return ""

    def _paste_exports(self, output):
        for assignment in re.findall(r"^ *export (.+)$", output, re.MULTILINE):
            name, _, value = shlex.split(assignment)[0].partition("=")
            self.env[name] = value.replace("$PATH", self.env["PATH"])
