"""Images to batches: decoding, transforms and the feature cache."""
