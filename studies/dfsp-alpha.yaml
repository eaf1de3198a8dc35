title: The weight of DFSP's primitive losses (DFSP supplement, Figures 1 and 2)
methods: [dfsp_t2i]
datasets: [mit-states, ut-zappos]
sweep:
  name: α
  keys: [method.primitive_weight]
  values: [0, 0.01, 0.1, 0.5, 1, 5, 10]
