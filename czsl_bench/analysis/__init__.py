"""Ways to look into finished runs: compare, predict, retrieve and plot."""
