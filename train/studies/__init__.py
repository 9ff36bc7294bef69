"""Fair comparisons: matched arms, equal tuning, paired seeds and one verdict for each claim."""
