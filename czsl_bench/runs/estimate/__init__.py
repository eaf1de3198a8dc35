"""`--estimate`: what runs will cost, from a few batches of each stage. It writes no run."""
