class: czsl_bench.methods.dcda.method:DCDA
summary: DCDA with auxiliaries drawn uniformly
extends: dcda_prg.yaml
defaults:
  method:
    sampling: [uniform]
