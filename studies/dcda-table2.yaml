title: What each adapter adds (DCDA, Table 2)
methods: [dcda_prg]
datasets: [mit-states]
worlds: [closed]
variants:
  Full model: {}
  Without L-Adapters: {method.l_adapters: false}
  Without V-Adapters: {method.v_adapters: false}
  L-Adapters without other pairs: {method.graph: false}
  V-Adapters without other pairs: {method.auxiliaries: false}
  Both without other pairs: {method.graph: false, method.auxiliaries: false}
