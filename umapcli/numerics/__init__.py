"""Arrays in, arrays out. Every result is the same on any CPU and at any thread count."""
