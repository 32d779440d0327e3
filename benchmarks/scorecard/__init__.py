"""Cost, sampling speed, test error and memory of bkm beside its peers."""
