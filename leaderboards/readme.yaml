# The README's table: czsl-bench leaderboard --table leaderboards/readme.yaml
# docs/paper-tables.md explains the keys.
caption: "UT-Zappos: published and measured"
datasets: [ut-zappos-rebuilt]
published: only
optional: true
