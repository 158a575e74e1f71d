"""Starts the processes that ask to be killed when the tests end."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

# Linux sends PR_SET_PDEATHSIG's signal when the thread that started the process ends.
_LASTING_THREAD = ThreadPoolExecutor(1)


def spawn(command, **options):
    return _LASTING_THREAD.submit(subprocess.Popen, command, **options).result()
