"""Live feeds: read a platform's stream and produce its items to the posts topic."""
