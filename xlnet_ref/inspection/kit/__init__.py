"""`check_port`: one verdict on another implementation. No expected value comes from the spec."""
