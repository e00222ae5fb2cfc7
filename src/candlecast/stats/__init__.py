"""Loss functions, significance and coverage tests, and the better/worse/unclear decision."""
