"""Result records and the tables and plots made from them. Imports no torch."""
