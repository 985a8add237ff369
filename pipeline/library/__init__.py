"""The functions that `import claimwatch` provides."""
