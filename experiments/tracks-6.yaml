# The tracks paper's Figure 14: its scenario 6, whose rules overlap and expire.
task: {model: cnn, rounds: 5, winners: 5, batch_size: 64}
data: {source: mnist, samples: 600}
miners: 6
rules:
  - {miner: m1, type: inbound, target: m2}
  - {miner: m1, type: inbound, target: m3, until_round: 2}
  - {miner: m2, type: inbound, target: m4, until_round: 2}
  - {miner: m2, type: inbound, target: m5, until_round: 4}
  - {miner: m3, type: inbound, target: m6, until_round: 4}
  - {miner: m4, type: inbound, target: m1}
  - {miner: m5, type: inbound, target: m3, until_round: 4}
  - {miner: m6, type: inbound, target: m2}
