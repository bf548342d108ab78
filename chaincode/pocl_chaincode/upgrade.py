"""Bringing a state of format 1 to format 2, as the first batch after a new chaincode does.

Only what the contracts will go on changing is rewritten. Settled rounds, finished tasks and
outcomes stay as they are, and format 2's records read them.
"""

from msgspec.structs import replace

from pocl_chaincode.encoding import FORMAT
from pocl_chaincode.governance import save_motion
from pocl_chaincode.phases import end
from pocl_chaincode.records import Admit, Exclusions, Phase, Round, Task, Upgrade
from pocl_chaincode.rounds import read_contests
from pocl_chaincode.rules import read_miners
from pocl_chaincode.state import Refused, State
from pocl_chaincode.tables import (
    CONTEST,
    EXCLUSIONS,
    FORMAT_1_MOTIONS,
    HEAD,
    NETWORK,
    PROGRESS,
    ROUND,
    TASK,
    UPGRADE,
    contest_row,
)
from pocl_chaincode.tracks import resolve, turning_points
from pocl_chaincode.words import Why


def upgrade_if_older(state: State) -> None:
    network = state.get(NETWORK)
    if network and network.format > FORMAT:
        raise Refused(Why.NEWER_FORMAT, format=network.format)
    if network and network.format < FORMAT:
        _upgrade(state)
        state.keep()


def _upgrade(state: State) -> None:
    head = state.need(HEAD)
    _split_motions(state)
    if head.queue:
        task = state.need(TASK, head.queue[0])
        progress = state.need(PROGRESS, task.name)
        state.put(PROGRESS, task.name, replace(progress, spans=progress.stretches))
        state.put(EXCLUSIONS, task.name, _trace_exclusions(state, task, progress.round))
    if head.open:
        _keep_to_one_contest(state, state.need(ROUND, head.block))
    state.put(NETWORK, "", replace(state.need(NETWORK), format=FORMAT))
    state.put(UPGRADE, FORMAT, Upgrade(state.time, head.block))


def _split_motions(state: State) -> None:
    """Format 1 did not note who proposed, so that is an applicant, or a supporter."""
    if motions := state.get(FORMAT_1_MOTIONS):
        for motion in motions.values():
            applicant = motion.change.member.name if isinstance(motion.change, Admit) else None
            proposer = applicant or min(motion.supporters, default=None)
            save_motion(state, replace(motion, proposer=proposer, opened=state.time))
        state.put(FORMAT_1_MOTIONS, "", {})


def _trace_exclusions(state: State, task: Task, last: int) -> Exclusions:
    """Go through the rounds in which the rules changed, so that a gap left earlier closes too."""
    miners, rules = read_miners(state)
    made = [(rule.made_before if rule.made_in == task.name else 1, rule) for rule in rules]
    exclusions = Exclusions()
    for round in sorted({*turning_points(rules), *(first for first, _ in made)}):
        if round <= last:
            known = [rule for first, rule in made if first <= round]
            step = min(round, task.rounds)
            exclusions = resolve(miners, known, task.name, step, round, exclusions).exclusions
    return exclusions


def _keep_to_one_contest(state: State, round: Round) -> None:
    """Format 1 stored all of a track's contests when the round opened."""
    contests = read_contests(state, round)
    tracks = []
    for track in round.tracks:
        playing = contests.get(track.contest)
        while playing and playing.base is None and playing.parent in contests:
            playing = contests[playing.parent]
        tracks.append(replace(track, playing=playing.id if playing else None))
    for contest in contests.values():
        if contest.phase == Phase.QUEUED:
            skipped = end(state, contest, Phase.SKIPPED, Why.UPGRADED)
            state.put(CONTEST, contest_row(round.block, contest.id), skipped)
    listed = tuple(dict.fromkeys(track.playing for track in tracks if track.playing))
    finished = sum(bool(c.result) and c.id not in listed for c in contests.values())
    round = replace(round, tracks=tuple(tracks), contests=listed, caught_up=finished)
    state.put(ROUND, round.block, round)
