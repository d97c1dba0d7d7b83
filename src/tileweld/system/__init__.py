"""What the operating system offers: files that are written whole, digests, cores and memory."""
