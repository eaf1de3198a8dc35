title: The weight of DFSP's unfused pair loss (DFSP supplement, Figures 1 and 2)
methods: [dfsp_t2i]
datasets: [mit-states, ut-zappos]
sweep:
  name: β
  keys: [method.prompt_weight]
  values: [0, 0.01, 0.1, 0.5, 1, 5, 10]
