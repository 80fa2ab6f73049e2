"""What koda keeps on disk, outside the project."""
