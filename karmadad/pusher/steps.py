"""What karmadad's annotations ask of a push: an object's turn, whether it is waited for, and when a job runs again."""

import difflib
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, cast, get_args

import orjson

from karmadad.api import names
from karmadad.api.objects import Object, annotations_of, dig, labels_of, with_value, without
from karmadad.core.completion import runs_to_completion
from karmadad.pusher.helm import hook_of

Rerun = Literal["never", "on-change", "always"]
RERUNS: tuple[Rerun, ...] = get_args(Rerun)

ORDER = "karmadad.io/order"
WAIT = "karmadad.io/wait"
RERUN = "karmadad.io/rerun"
HOW_TO_RERUN = f"to run it again, pass --rerun on-change or annotate it with {RERUN}: on-change"

_KEYS = ORDER, WAIT, RERUN
_NEARNESS = 0.9  # a letter or two off; the common prefix alone gives about 0.7
# As the API server has them, so that a generated name fits in a label.
_MAX_PREFIX, _SUFFIX = 58, 5


class PushStep(NamedTuple):
    """How a push treats one object."""

    order: int | None = None
    waits: bool = True
    rerun: Rerun = "never"


def step_of(obj: Object, rerun: Rerun) -> PushStep:
    """For an object with no faults. `rerun` is for a job that has no annotation of its own."""
    if hook_of(obj):
        return PushStep()
    annotations = annotations_of(obj)
    return PushStep(
        order=int(annotations[ORDER]) if ORDER in annotations else None,
        waits=annotations.get(WAIT) != "false",
        rerun=cast(Rerun, annotations.get(RERUN, rerun)) if runs_to_completion(obj) else "never",
    )


def faults(obj: Object) -> Iterator[tuple[str, str]]:
    """Each of these annotations that cannot be followed, and why."""
    for key, value in annotations_of(obj).items():
        if key in _KEYS and hook_of(obj):
            yield key, "is not for a Helm hook, which runs by its events and its weight"
        elif key == ORDER and not re.fullmatch(r"[-+]?[0-9]{1,9}", value):
            yield key, 'must be a whole number of at most 9 digits, such as "-1"'
        elif key == WAIT and value not in ("true", "false"):
            yield key, 'must be "true" or "false"'
        elif key == RERUN and value not in RERUNS:
            yield key, f"must be one of {', '.join(RERUNS)}"
        elif key == RERUN and not runs_to_completion(obj):
            yield key, "is only for what runs to completion, such as a Job, or a Pod whose restartPolicy is Never"


def oversights(obj: Object) -> Iterator[str]:
    """What looks meant as one of these annotations, and has no effect. A migration would then not go first."""
    for key in annotations_of(obj):
        if key not in _KEYS and (near := difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=_NEARNESS)):
            yield f'the annotation {key} has no effect; did you mean "{near[0]}"?'
    of_pods = dig(obj, "spec", "template", "metadata", "annotations")
    for place, keys in (("a label", labels_of(obj)), ("an annotation of the pods", of_pods)):
        for key in _KEYS:
            if isinstance(keys, dict) and key in keys and key not in annotations_of(obj):
                yield f"{key} has no effect as {place}; put it in metadata.annotations"


def job_spec(job: Object) -> Object:
    """The part of a job's spec that says what it does. Pausing it, or keeping it for longer, changes nothing there."""
    spec = job.get("spec")
    return without(without(spec, "suspend"), "ttlSecondsAfterFinished") if isinstance(spec, dict) else {}


def job_digest(job: Object) -> str:
    """Empty for an object that does not run to completion."""
    if not runs_to_completion(job):
        return ""
    return hashlib.blake2b(orjson.dumps(job_spec(job), option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()


def with_generated_names(objects: Iterable[Object], push: str) -> Iterator[Object]:
    """Names each object that has only a generateName. A job among them runs at each push.

    A name is the same in every push, so a new run replaces the last, and `plan` shows the name that `push` will use.
    """
    seen = Counter[tuple[str, str, str]]()
    for obj in objects:
        metadata = obj["metadata"]
        if not metadata.get("name"):
            prefix = metadata["generateName"][:_MAX_PREFIX]
            seen[key := (obj["kind"], metadata.get("namespace") or "", prefix)] += 1
            name = prefix + names.derived_id(push, prefix, str(seen[key]))[:_SUFFIX]
            obj = with_value(without(obj, "metadata", "generateName"), ("metadata", "name"), name)
            annotations = {key: value or "" for key, value in (metadata.get("annotations") or {}).items()}
            obj = with_value(obj, ("metadata", "annotations"), annotations)
            if runs_to_completion(obj) and not hook_of(obj):
                obj = with_value(obj, ("metadata", "annotations"), {RERUN: "always"} | annotations)
        yield obj
