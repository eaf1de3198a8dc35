"""TOMCAT (Yan and Feng, 2025): a plain model that keeps learning from unlabelled test images."""
