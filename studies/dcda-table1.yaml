title: DCDA against its baselines (DCDA, Table 1)
methods:
  [cge, ade, clip, csp, hpl, gipcol, dfsp_t2i, caila, troika, dcda_rd, dcda_prg, dcda_prg_n]
datasets: [mit-states, ut-zappos, cgqa]
