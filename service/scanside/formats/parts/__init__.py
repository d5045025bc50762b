"""Finds a request's parts among its files, and puts them on one grid."""
