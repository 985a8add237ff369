"""Reads files and streams into validated items and threads: directories, compression, containers and file formats."""
