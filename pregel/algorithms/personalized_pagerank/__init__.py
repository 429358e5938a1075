"""Many personalized PageRanks in one run, with a vector element for each seed set."""
