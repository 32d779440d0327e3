"""Dense and low-rank Cholesky factorisations."""
