"""This code runs beside the simulator, which may be in another Python that has no Prowl.

So it keeps to Python 3.8, imports its own modules relatively, and needs only NumPy and the simulator's own interface.
"""
