"""Questions about a finished model: how faithful, how fast, how large, and the same everywhere?"""
