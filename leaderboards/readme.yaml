# The README's tables: czsl-bench leaderboard --table leaderboards/readme.yaml
# docs/paper-tables.md explains the keys.
tables:
  - caption: UT-Zappos, rebuilt from public copies, with SigLIP
    datasets: [ut-zappos-rebuilt]
    backbone: siglip-b16
    side_by_side: true
    optional: true
  - caption: A frozen ResNet-18 with word2vec
    datasets: [ut-zappos-rebuilt]
    backbone: timm:resnet18.tv_in1k
    side_by_side: true
    optional: true
  - datasets: [set-cards]
    backbone: siglip-b16
    side_by_side: true
    fallback: true
