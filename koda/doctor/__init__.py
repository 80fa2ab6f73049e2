"""`koda doctor`."""
