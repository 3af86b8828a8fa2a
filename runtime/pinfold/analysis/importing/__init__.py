"""Convert other programs' permission settings into a grant file."""
