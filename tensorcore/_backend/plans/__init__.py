"""What an operation works out once, and either back end then runs."""
