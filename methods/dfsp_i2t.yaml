class: czsl_bench.methods.dfsp.method:DFSP
summary: DFSP with the image fused into the decomposed prompts
extends: dfsp_t2i.yaml
defaults:
  method: {fusion: i2t}
