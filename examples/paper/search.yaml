methods: [troika_lora]
trials: 6
search:
  method.lora_lr: {low: 1.0e-4, high: 1.0e-2, log: true}
  method.rank: [2, 4, 8]
