"""pocl"""
