"""The interpreters of policy code. Only the worker process imports these.

An engine is a class. It is made from a source, raising Invalid if that does not compile, and has `run(inputs)`.
"""
