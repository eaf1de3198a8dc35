"""Devices, processes, seeds, progress and files. Nothing here knows of CZSL."""
