"""What runs on a node. It arrives over SSH at each login and is never installed there.

It uses the standard library alone, and stays within Python 3.6, which is what Enterprise Linux 8 has.
"""
