"""The first runs of a new job, before anything is written."""

import logging

from covey.job.job import Job
from covey.parallel.ensemble import RankEnsemble
from covey.simulators.recording import RunBlock
from covey.simulators.validation import Trial, examine, try_models


def first_trial(job: Job, ensemble: RankEnsemble) -> Trial:
    """If the first point failed, and then runs after all, that was an outage, and the tries are forgotten."""
    record, account, blocks = ensemble.record, ensemble.account, list[RunBlock]()
    ensemble.record = blocks.extend
    trial = ensemble.once(lambda evaluate: try_models(job, evaluate))
    failed = trial.failed if ensemble.remaining > 1 else None
    if failed is not None and ensemble.once(lambda evaluate: bool(evaluate.singly(failed[None]).ok[0])):
        ensemble.account = account
        blocks.clear()
        trial = ensemble.once(lambda evaluate: try_models(job, evaluate))
    ensemble.record, ensemble.outages.good = record, trial.point
    record(blocks)
    trial = examine(job, ensemble, trial)
    if trial.scatter and trial.scatter.kind != "stochastic":
        logging.getLogger("covey").warning("%s", trial.scatter.note)
    return trial
