"""Live runs for the tests: in a thread, which starts quickly, or as a process, which can be killed."""

import json
import signal
import subprocess
import sys
import threading

import polars as pl
from servers import eventually

import headwater as hw
from headwater.live.status import Requests
from headwater.store.folder import StateFolder


class Run:
    def __init__(self, flow, folder):
        self.file, self.state = folder / "flow.yaml", folder / "flow.state"
        self.file.write_text(json.dumps(flow))

    def __enter__(self):
        return self

    def table(self, name):
        try:
            return hw.query(self.state, f'select * from "{name}"')
        except hw.HeadwaterError as error:
            if "does not exist" not in str(error) and "there is no folder" not in str(error):
                raise
            return pl.DataFrame()

    def rows(self, name, count):
        """The table, once it has this many rows."""
        self.wait(lambda: self.table(name).height >= count, lambda: self.table(name))
        table = self.table(name)
        assert table.height == count, table
        return table

    def wait(self, condition, explain=lambda: "", seconds=60):
        return eventually(lambda: self.check() or condition(), seconds, lambda: f"{self.status()} {explain()}")

    def listening(self):
        self.wait(lambda: (status := self.status()).read and not status.behind)
        return self


class Thread(Run):
    def __init__(self, flow, folder, **options):
        super().__init__(flow, folder)
        self._stop, self._status, self.error = threading.Event(), Requests(StateFolder(folder)).status(), None
        self._thread = threading.Thread(target=self._run, kwargs=options)
        self._thread.start()

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self, **options):
        try:
            hw.run_live(self.file, stop=self._stop, show=lambda status: setattr(self, "_status", status), **options)
        except BaseException as error:
            self.error = error

    def status(self):
        return self._status

    def check(self):
        if self.error:
            raise self.error

    def stop(self):
        self.__exit__()
        self.check()

    def failure(self):
        self._thread.join(60)
        return str(self.error)


class Process(Run):
    def __init__(self, flow, folder, *arguments, python=sys.executable, **options):
        super().__init__(flow, folder)
        self._errors, self._output = folder / "errors", folder / "output"
        with self._errors.open("a") as errors, self._output.open("a") as output:
            command = [python, "-m", "headwater", "run", self.file, *arguments]
            self.process = subprocess.Popen(command, stdout=output, stderr=errors, **options)

    def __exit__(self, *_):
        self.kill()

    def status(self):
        self.state.mkdir(exist_ok=True)
        return Requests(StateFolder(self.state)).status()

    def check(self):
        assert not self.process.poll(), self.errors()

    def errors(self):
        return self._errors.read_text()

    def output(self):
        return self._output.read_text()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(60) == 0, self.errors()

    def kill(self):
        self.process.kill()
        self.process.wait()
