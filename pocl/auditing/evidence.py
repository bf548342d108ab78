"""Which artifacts must be kept: those that a lineage, a catch-up or an audit can need."""

from collections.abc import Iterator

from pocl_chaincode.phases import OPEN
from pocl_chaincode.records import Contest, Task


def needed_by_task(task: Task) -> Iterator[tuple[str, str]]:
    """Each hash, with what it is."""
    yield task.blueprint, "the architecture"
    yield task.weights, "the first weights"
    if task.test_set:
        yield task.test_set, "the test set"
    if task.dealt_artifact:
        yield task.dealt_artifact, "the data set"


def needed_by_contest(contest: Contest) -> Iterator[tuple[str, str]]:
    """What an audit must find. Under format 1, a disqualified miner's may never have existed."""
    if (verdict := contest.verdict) is None:
        return
    named = [(verdict.model, "the new model"), (verdict.method_state, "the method's state")]
    for name in verdict.winners:
        named.append((contest.proposals[name].weights, f"the weights of {name}"))
        if contest.terms.second_run:
            named.append((contest.proposals[name].predictions, f"the predictions of {name}"))
    for judge in contest.ballots.keys() - verdict.void_ballots:
        named.append((contest.proposals[judge].records, f"the test records of {judge}"))
    yield from ((digest, what) for digest, what in named if digest)


def worth_keeping(contest: Contest) -> Iterator[str]:
    """All of an open contest's artifacts. Of a closed one's, all but the losers' models."""
    yield from (digest for digest, _ in needed_by_contest(contest))
    verdict = contest.verdict
    for name, entry in contest.proposals.items():
        if contest.phase in OPEN or (verdict and name in verdict.disqualified):
            yield from filter(None, (entry.weights, entry.records, entry.predictions))
        elif verdict and name in verdict.void_ballots and entry.records:
            yield entry.records
    for report in contest.reports.values() if contest.phase in OPEN else ():
        yield from filter(None, (report.model, report.method_state))
