"""A Job's copy that vanishes from its member is lost, and `rule_10_a_job_runs_once` sees if it runs again."""

from tests.harness.api import key_of
from tests.simulator.acts import delete, some_workload
from tests.simulator.convergence import TakenOver
from tests.simulator.registry import Inapplicable, act, invariant, mend


class LostJobs(set):
    """The names of the Jobs that have lost a copy in this round."""


@act(3)
def delete_the_copy_of_a_job(sim):
    job = some_workload(sim, "Job")
    # Only the host can remember a run, so that must have been stored, as it has by the end of a round.
    if job.name in sim.history.created:
        raise Inapplicable
    member = sim.pick(each for each in sim.members if sim.find(each, job.name))
    sim.note(f"delete the copy of {job.name} on {member.name}")
    sim.history.tampered.add(job.name)
    sim.state(LostJobs).add(job.name)
    member.delete(*key_of(job.template()))


@invariant
def follow_the_jobs(sim, step):
    if step.on_host and step.kind == "ResourceBinding" and step.name.endswith("-job") and step.old is None:
        # An operator who keeps the copies asks for no pod to be touched, so a new template gets them as they are. If it
        # is another Job, a real member refuses the change, which is reported. Those in memory validate nothing.
        template = step.new["spec"]["resource"]
        works = (work for (_, name), work in sim.stored(sim.host, "Work").items() if name.startswith(template["name"]))
        if any("deletions keep" in work["metadata"]["annotations"].get("karmadad.io/held", "") for work in works):
            sim.state(TakenOver).add(template["uid"])


@mend
def delete_lost_jobs(sim):
    for name in sorted(sim.state(LostJobs).intersection(sim.model.workloads)):
        delete(sim, sim.model.workloads[name])
    sim.state(LostJobs).clear()
