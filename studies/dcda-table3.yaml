title: Where the adapters sit in a block (DCDA, Table 3)
methods: [dcda_prg]
datasets: [mit-states]
worlds: [closed]
variants:
  L inside, V inside: {method.l_position: inside, method.v_position: inside}
  L inside, V outside: {method.l_position: inside, method.v_position: outside}
  L outside, V inside: {method.l_position: outside, method.v_position: inside}
  L outside, V outside: {method.l_position: outside, method.v_position: outside}
