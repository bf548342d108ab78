# The tracks paper's Figure 15b: its scenario 1 on engines' remaining life.
# Put NASA's C-MAPSS files beside this one, or name them or an N-CMAPSS file with --set data.source=
task: {model: rul-mlp, rounds: 5, winners: 5, epochs: 10, batch_size: 64}
data: {source: train_FD001.txt}
miners: 6
rules:
  - {miner: m1, type: inbound, target: m2}
