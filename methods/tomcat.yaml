class: czsl_bench.methods.tomcat.method:TOMCAT
summary: tomcat_base, adapting to the unlabelled images as they are scored (transductive)
extends: tomcat_base.yaml
datasets:
  ut-zappos, ut-zappos-rebuilt:
    method:
      {test_lr: 5.0e-6, test_weight_decay: 1.0e-3, queue_weight: 0.0, gate_scale: 1.0, alignment_weight: 3.5}
  ut-zappos:
    method: {sharpness: 7.5}
  cgqa:
    method: {test_lr: 6.25e-6, queue_weight: 0.5, gate_scale: 2.0, alignment_weight: 1.75}
