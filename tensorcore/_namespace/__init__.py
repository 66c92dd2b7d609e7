"""The names that `tensorcore` exports, a module for each topic.

A topic that loads on first use publishes its names as it is imported. The import lock then keeps
other threads from seeing a function before it has its public path.
"""
