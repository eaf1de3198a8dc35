class: czsl_bench.methods.dcda.method:DCDA
summary: DCDA with relevance-guided auxiliaries, alternating with those from rare pairs
extends: dcda_prg.yaml
defaults:
  method:
    sampling: [most, tail, least, tail]
