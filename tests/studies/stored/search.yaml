# results/ is what b0d360e made of this file and ../../format1/mine. It is never made again.
methods: [csp]
datasets: [mine]
backbones: [tiny-clip]
overrides: {train.epochs: 2, precision: float32, device: cpu, workers: 0}
trials: 2
search:
  train.lr: {low: 1e-3, high: 0.1, log: true}
  train.accumulate: {low: 1, high: 3, step: 2}
  method.dropout: [0, 0.1]
