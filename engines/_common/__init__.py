"""What several engines need, so that it exists once and no engine imports another."""
