"""From the arguments of `bkm.sample` to a `SamplingJob`, new or resumed."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pymc as pm
from xarray import DataTree

from bkm.adaptation import SamplerSettings
from bkm.adaptation.tall_fit import can_approximate
from bkm.pymc_model.internals import resolve_backend_compile_kwargs
from bkm.pymc_model.step import TUNE
from bkm.sampling import limits
from bkm.sampling.checkpoint import Checkpoint
from bkm.sampling.initialization import draw_initial_points
from bkm.sampling.job import SamplingJob
from bkm.sampling.options import select_step_options
from bkm.sampling.run_state import RunSettings, RunState, read_run_state
from bkm.sampling.runner import ChainRunner
from bkm.sampling.seeds import Seed
from bkm.sampling.stopping import StoppingRule
from bkm.sampling.user_content import UserContent, extract_user_content
from bkm.storage import FitError, load, migrate_fit

log = logging.getLogger("bkm")

DEFAULT_CHAINS = 4
MAX_SIMPLE_SIZE = 3


def prepare_job(
    model: pm.Model,
    seed: Seed,
    resume: Any,
    checkpoint: Checkpoint | None,
    *,
    draws: int | None,
    chains: int | None,
    tune: int | None = None,
    initvals: Any = None,
    jitter_max_retries: int = 10,
    var_names: Sequence[str] | None = None,
    step: Any = None,
    callback: Any = None,
    discard_tuned_samples: bool = True,
    backend: str | None = None,
    compile_kwargs: dict[str, Any] | None = None,
    target_accept: float | None = None,
    settings: SamplerSettings | None = None,
    **options: Any,
) -> SamplingJob:
    """Validate the arguments against any saved run, and return the job. Nothing is written."""
    step_options = select_step_options(options, target_accept)
    compile_kwargs = resolve_backend_compile_kwargs(backend, compile_kwargs)
    runner = ChainRunner(model, step, var_names, dict(step_options), compile_kwargs, settings)
    if "nuts" in step_options:
        _require_assigned_nuts(runner, step)
    row_count = max(adapter.collapsed.row_count for adapter in runner.kernel_step.adapters)
    build_rule = partial(StoppingRule.build, row_count, draws=draws)

    state = checkpoint.read_state(model) if checkpoint else None
    user_content: UserContent = {}
    if checkpoint and state:
        source = f"checkpoint={str(checkpoint.path)!r}"
        _require_same_settings(state, source, chains, tune if resume is None else tune or None)
        if seed.fingerprint not in (None, state.settings.seed_fingerprint):
            raise FitError(
                f"{source} holds a run with another random_seed. Omit random_seed to continue "
                "it, or use another path."
            )
    if resume is not None:
        fit = migrate_fit(resume) if isinstance(resume, DataTree) else load(resume)
        resumed, user_content = read_run_state(model, fit), extract_user_content(fit)
        # tune=0 states what resuming does anyway.
        _require_same_settings(resumed, "The fit in resume=", chains, tune or None)
        if state and not state.is_same_run(resumed):
            raise FitError(
                f"{source} holds another run than resume=, and would be overwritten. "
                "Use another path."
            )
        is_incomplete = resumed.draw_count < resumed.settings.draws
        target_draws = resumed.draw_count + build_rule(len(resumed.chains)).first_draws
        target_draws = resumed.settings.draws if is_incomplete and not draws else target_draws
        if not state or state.iteration_count < resumed.iteration_count:
            state = resumed
        state.settings.draws = max(target_draws, state.draw_count)
    elif state:
        log.warning("Resuming from %s.", source)
        state.settings.draws = max(draws or state.settings.draws, state.draw_count)
    else:
        rngs = seed.rng.spawn(chains or DEFAULT_CHAINS)
        first_draws = build_rule(len(rngs)).first_draws
        run_settings = _choose_settings(model, runner, first_draws, tune, len(rngs), seed)
        attempts = 0 if options.get("init") == "adapt_diag" else 1 + jitter_max_retries
        points = draw_initial_points(model, runner, rngs, initvals, attempts)
        snapshots = [
            runner.start_chain(rng, point, run_settings.tune)
            for rng, point in zip(rngs, points, strict=True)
        ]
        state = RunState(run_settings, snapshots, [{}])
    _require_same_runner(state, runner)
    return SamplingJob(
        model,
        runner,
        state,
        stopping=build_rule(len(state.chains)),
        keep_warmup=not discard_tuned_samples or "warmup_posterior" in state.batches[0],
        checkpoint=checkpoint,
        user_content=user_content,
        callback=callback,
    )


def _require_assigned_nuts(runner: ChainRunner, step: Any) -> None:
    given = step if isinstance(step, list | tuple) else [step]
    if not any(isinstance(x, pm.NUTS) and x not in given for x in runner.step.methods):
        raise ValueError(
            "target_accept and nuts= configure PyMC's NUTS, but bkm.sample assigned it no variable "
            "of this model. Omit them, or pass them to your own pm.NUTS in step=."
        )


def _choose_settings(
    model: pm.Model, runner: ChainRunner, draws: int, tune: int | None, chain_count: int, seed: Seed
) -> RunSettings:
    collapsed_models = [adapter.collapsed for adapter in runner.kernel_step.adapters]
    settings = runner.kernel_step.settings
    if tune is None and len(runner.step.methods) > 1 and not _is_simple_normal(model, runner):
        tune = TUNE * 3 // 2
    elif tune is None and all(map(settings.uses_pilot, collapsed_models)):
        tune = TUNE // 3
    elif tune is None:
        tune = TUNE // 2 if can_approximate(collapsed_models[0], settings) else TUNE
    stride = math.ceil(chain_count * draws * collapsed_models[0].row_count / limits.MAX_LOO_TERMS)
    is_useless = collapsed_models[0].row_count > limits.MAX_LOO_ROWS
    stride = stride if runner.records_log_likelihood and not is_useless else 0
    return RunSettings(tune, draws, stride, seed.fingerprint, runner.describe_steps())


def _is_simple_normal(model: pm.Model, runner: ChainRunner) -> bool:
    """Whether the likelihood is normal, so needs no fitted sites, and PyMC updates few scalars."""
    point, other_steps = runner.kernel_step.default_point, runner.step.methods[:-1]
    size = sum(point[x.name].size for method in other_steps for x in method.vars)
    is_normal = all(isinstance(x.owner.op, pm.Normal.rv_type) for x in model.observed_RVs)
    return is_normal and not model.potentials and size <= MAX_SIMPLE_SIZE


def _require_same_settings(
    state: RunState, source: str, chains: int | None, tune: int | None
) -> None:
    for name, requested, saved in (
        ("chains", chains, len(state.chains)),
        ("tune", tune, state.settings.tune),
    ):
        if requested not in (None, saved):
            raise FitError(
                f"{source} holds a run with {name}={saved}, not {name}={requested}. "
                f"Omit {name} to continue it."
            )


def _require_same_runner(state: RunState, runner: ChainRunner) -> None:
    if (saved_steps := state.settings.step_methods) != runner.describe_steps():
        raise FitError(
            f"That fit cannot be resumed with other step methods: it used {saved_steps}, and this "
            f"call uses {runner.describe_steps()}. Pass the same step= as the first run."
        )
    for group in state.batches[0].keys() & {"posterior", "warmup_posterior"}:
        if set(state.batches[0][group]) != set(runner.recorded_names):
            raise FitError("To resume, pass the same var_names as the first run.")
