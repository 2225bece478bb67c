"""What HugeCTR 2.1 to 2.3 read and wrote: JSON configs, model files and generated data."""
