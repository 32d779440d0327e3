"""Prior draws of the scales and of each prior's own parameters."""

import numpy as np

import bkm


def draw_log_logistic(rng, median, spread, count):
    return median * np.exp(rng.logistic(0, spread, count))


def draw_scales(rng, scales, p, count):
    """ν (count, p). `scales.groups` is a list, and `scales.always` names x1, x2, …"""
    if isinstance(scales, bkm.Fixed):
        return {"nu": np.broadcast_to(scales.nu, (count, p))}
    tail = getattr(scales, "slab_tail", None) or 1
    rate = scales.slab_shape * rng.gamma(tail, 1 / scales.slab_scale, (count, 1))
    slab = rng.gamma(scales.slab_shape, size=(count, p)) / rate
    if isinstance(scales, bkm.PerVariable):
        return {"nu": slab}
    always = np.isin([f"x{k + 1}" for k in range(p)], scales.always or [])
    labels = np.array(scales.groups or range(p))
    groups = [np.flatnonzero((labels == g) & ~always) for g in np.unique(labels[~always])]
    inclusion_rate = rng.beta(*(scales.inclusion_prior or (1, len(groups) / 3)), count)
    is_active = np.tile(always, (count, 1))
    for members in groups:
        is_active[np.arange(count), rng.choice(members, count)] = rng.random(count) < inclusion_rate
    if not scales.background:
        return {"nu": is_active * slab}
    background = draw_log_logistic(rng, 0.25, 0.75, count) * rng.integers(2, size=count)
    return {"nu": is_active * slab, "background_nu": background}


def assign_bands(prior, n):
    """The index of each direction's gamma scale under a `GPrior`."""
    directions = range(prior.rank or n - 1)
    if prior.banded is False or (prior.banded is None and not prior.taper):
        return list(directions)
    return [(j >= 6) + (j >= 18) + (j >= 42) for j in directions]


def draw_prior_parameters(rng, prior, n, p, count):
    """The parameters that `prior` adds to the amplitude and ν, for n rows of p variables."""
    draws = {}
    match prior:
        case bkm.Diffusion():
            return {"diffusion_time": draw_log_logistic(rng, prior.time, 1, count)}
        case bkm.GPrior():
            coefficient_count = max(assign_bands(prior, n)) + 1
        case bkm.DirichletProcess(truncation=atom_count, alpha_prior=(shape, rate)):
            coefficient_count = atom_count + n * prior.data_atoms
            draws["atom_location"] = rng.standard_normal((count, atom_count, p))
            draws["stick"] = rng.exponential(size=(count, atom_count - 1))
            if prior.alpha is None:
                draws["alpha"] = rng.gamma(shape, 1 / rate, count)
            if prior.data_atoms:
                draws["off_data_quantile"] = rng.random(count)
                draws["data_weight"] = rng.exponential(size=(count, n))
        case bkm.Levy(max_kernels=coefficient_count, kernels_shape=shape):
            counts = rng.poisson(rng.gamma(shape, prior.kernels / shape, 3 * count + 50))
            draws["atom_count"] = counts[counts <= coefficient_count][:count]
            draws["atom_location"] = rng.standard_normal((count, coefficient_count, p))
            draws["atom_sharpness"] = rng.standard_normal((count, coefficient_count))
            draws["sharpness_spread"] = np.abs(rng.normal(0, prior.width_spread, count))
        case _:
            return {}
    precision = rng.chisquare(prior.df, (count, coefficient_count)) / prior.df
    return draws | {"coefficient_precision": precision}
