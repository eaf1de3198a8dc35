title: How many blocks have adapters (DCDA, Figure 3)
methods: [dcda_prg]
datasets: [mit-states]
worlds: [closed]
sweep:
  name: blocks
  keys: [method.l_blocks, method.v_blocks]
  values: [1, 2, 3, 4, 6]  # those of the paper's Table 5
