"""Reads the tables that users give: labels, descriptions and quoted figures."""
