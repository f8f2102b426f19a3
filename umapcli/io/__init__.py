"""Files in and out, one module a format. Each format's libraries load only when a file needs them."""
