"""What a project keeps: the ledger, and the tensor files that it names."""
