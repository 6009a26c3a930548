"""The round loop, and what is learned and measured along the way."""
