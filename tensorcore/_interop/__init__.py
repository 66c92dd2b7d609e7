"""Exchange with other libraries, and files."""
