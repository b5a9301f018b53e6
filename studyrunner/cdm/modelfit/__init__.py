"""Does the model fit, and would a simpler one do?"""
