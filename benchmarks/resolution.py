"""How long Algorithm 1 takes when everyone excludes four others, and how much memory."""

import random
import timeit
import tracemalloc
from functools import partial

from pocl_chaincode.records import Member, Role, Rule, StandingRule
from pocl_chaincode.tracks import resolve

for count in (50, 1_000, 10_000):
    names = [str(number) for number in range(count)]
    miners = {name: Member(name, Role.MINER, "") for name in names}
    draw = random.Random(0)
    rules = [
        StandingRule("", name, Rule("inbound", (names[(place + distance) % count],)))
        for place, name in enumerate(names)
        for distance in draw.sample(range(1, count), 4)
    ]
    work = partial(resolve, miners, rules, "task", 1, 1)
    seconds = sorted(timeit.repeat(work, number=1, repeat=21))[10]
    tracemalloc.start()
    tracks = len(work().groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{count:,} miners, {tracks:,} tracks: {seconds * 1000:.2f} ms, {peak / 1e6:.2f} MB")
