"""What training draws from: the PAT buffer of failures, and the bank of start states."""
