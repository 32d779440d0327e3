"""Markov transitions on a collapsed model's posterior, in NumPy alone.

A transition is a function `(rng, target, state, tuning) -> (state, info)` that changes none of its
arguments but the generator, and leaves the target invariant for any fixed tuning. `Sweep` composes
them into one draw. `bkm.adaptation` chooses the tuning.

Read `state`, `target` and `tuning` first, then `metropolis` and `sweep`. Throughout:

- `values` maps parameter names to values. The hyperparameters are the positive ones that the
  general transitions update as one vector; an entry of 0 is inactive (its variable is excluded).
- η is the linear predictor. It is integrated out, or represented by white noise (see `sites`).
- A surrogate is a cheaper approximation of the target, which `delayed_acceptance` corrects.
- A transport is a deterministic map of auxiliary parameters that accompanies a proposal.
"""
