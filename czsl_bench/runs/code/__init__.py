"""The code that makes a figure: its files, its hash, and its edits."""
