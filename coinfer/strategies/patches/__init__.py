"""Anomalies from good images alone, as in PatchCore and AnomalyDINO.

A site keeps a bank of typical patches of its good images, and answers each patch of a query with
the distance to its nearest. The least over the sites is that to the nearest in all their banks.
"""
