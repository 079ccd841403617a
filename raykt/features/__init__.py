"""Statistics fitted on training answers, and features computed from a student's history."""
