# The tracks paper's scenario 34: a deep rule in round 3, and a miner that returns in round 8.
task: {model: cnn, rounds: 10, winners: 5, batch_size: 64}
data: {source: mnist, samples: 600}
miners: 6
rules:
  - {miner: m2, type: inbound, target: m1, from_round: 3, depth: deep}
  - {miner: m3, type: full, until_round: 7, depth: deep}
  - {miner: m5, type: outbound, target: m6, depth: deep}
