# The tracks paper's Figure 15a: its scenario 1 on MNIST. Its client 0 is m1 here.
task: {model: cnn, rounds: 5, winners: 5, batch_size: 64}
data: {source: mnist, samples: 600}
miners: 6
rules:
  - {miner: m1, type: inbound, target: m2}
