"""Raw cells to ids, skill sets, numbers and timestamps."""
