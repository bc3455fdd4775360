"""`check_port`, `trace` and `compare`. No value that a port is held to comes from the spec."""
