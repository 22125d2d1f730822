"""A file of format 1, as the present format would hold it. Continuing such a file rewrites it so.

Its records have the same stored names. It differs in having no checksums but the checkpoint's, no
signatures, and a ledger of observed values in place of the store of runs.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from covey.simulators.recording import RunBlock
from covey.simulators.signature import Signature
from covey.store.codec import decode
from covey.store.content import Checkpoint, Commit, FileHeader, Study, Tables
from covey.store.frames import FRAME, body_at, framed
from covey.store.layout import variable_name

SLOT = struct.Struct("<QIQQ")  # the commit's number, its checkpoint's CRC-32 and length, its first draw
SIZES = struct.Struct("<4I")  # of a ledger entry: the experiment, points, parameters and observations
UNKNOWN = "unknown"  # the ledger did not say which method made a run


def read_format_1(file: Any) -> tuple[FileHeader, Commit, bytes]:
    """With the frames of its runs."""
    study: Study = decode(file["checkpoint/study"][:].tobytes())
    tables = _tables(file, study)
    study = replace(study, simulators=tuple(_signature(study, name) for name in study.columns))
    header = FileHeader(str(file.attrs["status"]), str(file.attrs["writer"]), study, tables)
    runs = b"".join(map(framed, _runs(file["checkpoint/ledger"][:], study, tables)))
    return header, replace(_commit(file), stored=len(runs)), runs


def _commit(file: Any) -> Commit:
    number = int(file["checkpoint/commit"][0])
    slot = file["checkpoint/slots"][number % 2].tobytes()
    written, checksum, length, first = SLOT.unpack_from(slot)
    body = slot[SLOT.size : SLOT.size + length]
    if written != number or zlib.crc32(body) != checksum:
        raise ValueError("its checkpoint fails its checksum")
    checkpoint: Checkpoint = decode(body)
    if checkpoint.settings and checkpoint.settings.sampler != "metropolis":
        body = framed(replace(checkpoint, sampler=b""))[FRAME.size :]  # those samplers are gone
    return Commit(number, body, first)


def _tables(file: Any, study: Study) -> Tables:
    tables: dict[str, dict[str, Any]] = {}
    for experiment, names in study.columns.items():
        terms = {term.column: term for term in study.terms if term.experiment == experiment}
        table: dict[str, Any] = dict.fromkeys(names)
        tables[experiment] = table
        for name in table.keys() - terms.keys():
            dataset = file["constant_data"][variable_name(experiment, name)]
            table[name] = dataset[:] if dataset.dtype.kind == "f" else dataset.asstr()[:].astype(str)
        rows = max(
            [len(v) for v in table.values() if v is not None] + [t.rows[-1] + 1 for t in terms.values()]
        )
        for name, term in terms.items():
            table[name] = np.full(rows, np.nan)
            table[name][term.rows] = term.observed
    return tables


def _signature(study: Study, experiment: str) -> Signature:
    """Which parameters it was handed, and its own constants, were not kept: reuse rests on trying it."""
    place, places = f"experiments.{experiment}", np.arange(study.problem.parameters.size)
    observed = {term.column for term in study.terms if term.experiment == experiment}
    inputs = {
        name: study.fingerprint[f'{place}.data (column "{name}")']
        for name in study.columns[experiment]
        if name not in observed
    }
    free = {name: places[span] for name, span in study.problem.parameters.spans.items()}
    constants = {name: np.atleast_1d(value) for name, value in study.fixed.items()}
    source = study.fingerprint[f"{place}.model"]
    return Signature(experiment, place, (experiment,), source, free, constants, inputs)


def _runs(ledger: Any, study: Study, tables: Tables) -> Iterator[RunBlock]:
    at, names = 0, list(study.columns)
    while (body := body_at(ledger, at)) is not None:
        at += FRAME.size + len(body)
        index, count, parameters, observations = SIZES.unpack_from(body)
        numbers = np.frombuffer(body, "<f8", count * (parameters + observations), SIZES.size)
        points, values = (part.reshape(count, -1) for part in np.split(numbers, [count * parameters]))
        rest, outputs, name = bytes(body[SIZES.size + numbers.nbytes :]), {}, names[index]
        for term in study.terms:
            if term.experiment == name:
                outputs[term.column] = np.full((count, len(tables[name][term.column])), np.nan)
                outputs[term.column][:, term.rows], values = np.hsplit(values, [len(term.rows)])
        status, unknown = np.frombuffer(rest[:count], np.int8), np.full(count, np.nan)
        message = rest[count:].decode()
        yield RunBlock(name, UNKNOWN, 0, points, status, unknown, unknown, outputs, message, count > 1, True)
