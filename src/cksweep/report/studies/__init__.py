"""What a study found: tidy rows of all its data, and the tables that sum them up."""
