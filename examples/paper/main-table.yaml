caption: Results in the closed and the open world
label: tab:main
side_by_side: true
columns: [parameters, gflops]
rows:
  - {method: clip, name: Zero-shot, cite: radford2021}
  - {method: troika, name: Troika, cite: huang2024}
  - {method: troika_lora, name: Troika + LoRA, overrides: {}}
