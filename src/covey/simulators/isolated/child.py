"""The process in which an isolated Python model runs.

It answers a PackedModel with None, and a (key, points) pair with Runs; or either with an InputError.
"""

import faulthandler
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from covey.errors import InputError
from covey.simulators.function import FunctionModel
from covey.simulators.isolated.packing import PackedModel


def serve(descriptor: int, trace_file: str) -> None:
    os.set_inheritable(descriptor, False)
    covey = Connection(descriptor)
    models: dict[str, FunctionModel] = {}
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(trace_file, "w") as trace, suppress(EOFError, ConnectionError):
        faulthandler.enable(trace, all_threads=False)
        faulthandler.register(signal.SIGTERM, trace, all_threads=False, chain=True)  # where it hung
        while True:
            request, answer = covey.recv(), object()
            try:
                if isinstance(request, PackedModel):
                    models[request.key], answer = _load(request), None
                else:
                    answer = models[request[0]](request[1])
            except InputError as error:
                answer = error
            sys.stdout.flush()
            covey.send(answer)


def _load(parcel: PackedModel) -> FunctionModel:
    try:
        return FunctionModel(parcel.open())
    except (Exception, SystemExit) as error:
        raise InputError(f"{type(error).__name__}: {error}") from None
