"""VBayes and SQP as methods. Each is one step, whose stencils the ranks share."""

from collections.abc import Callable
from typing import Any

from covey.methods.laplace.gaussian import Gaussian
from covey.methods.laplace.sqp import sqp
from covey.methods.laplace.unfinished import within_cap
from covey.methods.laplace.vbayes import vbayes
from covey.methods.protocol import Context, Method, MethodState
from covey.problem.posterior import Problem
from covey.problem.seams import Evaluator


def _searched(context: Context, search: Callable[[Evaluator], Gaussian]) -> MethodState:
    found = context.ensemble.once(lambda evaluate: within_cap(context.problem, lambda: search(evaluate)))
    return MethodState(progress=1.0, done=True, gaussian=found)


def _vbayes(context: Context, state: MethodState | None) -> MethodState:
    return _searched(context, lambda evaluate: vbayes(context.problem, evaluate, context.seed))


def _sqp(context: Context, state: MethodState | None) -> MethodState:
    warm = context.earlier.get("vbayes", MethodState()).gaussian
    return _searched(context, lambda evaluate: sqp(context.problem, evaluate, context.seed, warm))


def _vbayes_runs(problem: Problem, options: Any) -> tuple[int, int]:
    stencil = int(problem.modelled.sum()) + 1
    return 2 * stencil, 60 * stencil


def _sqp_runs(problem: Problem, options: Any) -> tuple[int, int]:
    stencil = int(problem.modelled.sum()) + 1
    hessian = stencil * (stencil - 1) // 2
    return stencil + hessian, 80 * stencil + 4 * hessian


VBAYES = Method("vbayes", "VBayes", _vbayes, _vbayes_runs, always_share=True)
SQP = Method("sqp", "SQP", _sqp, _sqp_runs, always_share=True)
