"""Reading users' files, and agreeing on what they mean."""
