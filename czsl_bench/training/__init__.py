"""From a request to result records: plans runs, trains them and scores them."""
