"""What a sample of the training rows says of each column: its role, its type, and any trouble."""
