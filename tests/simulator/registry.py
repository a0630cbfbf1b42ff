"""The decorators by which a function takes part in a simulation. Each such function is given the `Simulation`."""

import importlib
import pkgutil
from contextlib import contextmanager

ACTS, FAULTS = {}, {}  # each with its weight
SETUPS, MENDS, INVARIANTS, END_STATES, ROUND_ENDS = [], [], [], [], []


class Inapplicable(Exception):
    """An act has nothing to act on, and another is drawn. It is raised before anything is written."""


def act(weight):
    """Something that a user does."""
    return lambda function: ACTS.setdefault(function, weight) and function


def fault(weight):
    """A generator that breaks something, yields once, and then repairs it."""
    return lambda function: FAULTS.setdefault(contextmanager(function), weight) and function


def setup(function):
    """Runs once for each fleet, before karmadad starts. It may change `sim.settings`."""
    SETUPS.append(function)
    return function


def mend(function):
    """Runs when the faults have stopped. The user undoes whatever would rightly keep the fleet from converging."""
    MENDS.append(function)
    return function


def invariant(function):
    """Also given a `Step`, and called after every change to any object in any cluster. It asserts."""
    INVARIANTS.append(function)
    return function


def converged(function):
    """Asserts something of the state in which each round must end. It is tried again until the round's deadline."""
    END_STATES.append(function)
    return function


def round_end(function):
    """Runs once the fleet has converged, and is also given the `RoundHistory` that has just ended."""
    ROUND_ENDS.append(function)
    return function


def feature_names():
    features = importlib.import_module(f"{__package__}.features")
    return [each.name for each in pkgutil.iter_modules(features.__path__)]


def load(features=None):
    """By default every feature. In a fixed order, since that decides what a seed draws."""
    found = sorted(f"features.{name}" for name in features or feature_names())
    for name in ("acts", "faults", "invariants", "convergence", *found):
        importlib.import_module(f"{__package__}.{name}")
