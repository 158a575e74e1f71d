"""Processes that must not outlast the tests."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil

# Linux sends PR_SET_PDEATHSIG's signal when the thread that started the process ends.
_LASTING_THREAD = ThreadPoolExecutor(1)


def spawn(command, **options):
    """For a process that asks to be killed when the tests end."""
    return _LASTING_THREAD.submit(subprocess.Popen, command, **options).result()


def of_sandbox(box):
    """Every process of a sandbox has its directory as the working directory."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(box.files.root)]
