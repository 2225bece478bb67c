"""Tables that give ids their rows during training, through a hash index."""
