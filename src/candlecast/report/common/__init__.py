"""Components that every report uses."""
