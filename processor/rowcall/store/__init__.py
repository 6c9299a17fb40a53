"""Where answers are kept, so that each is paid for once."""
