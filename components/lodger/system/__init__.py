"""What any program needs of its computer: other programs, HTTPS and text files."""
