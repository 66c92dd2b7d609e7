"""Running a language model on text, to learn what formats do to its predictions."""
