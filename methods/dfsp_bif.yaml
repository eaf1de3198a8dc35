class: czsl_bench.methods.dfsp.method:DFSP
summary: DFSP with fusion in both directions
extends: dfsp_t2i.yaml
defaults:
  method: {fusion: bif}
