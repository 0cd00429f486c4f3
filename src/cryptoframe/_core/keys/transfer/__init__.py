"""Moving keys without showing their values, and confirming that the right key arrived."""
