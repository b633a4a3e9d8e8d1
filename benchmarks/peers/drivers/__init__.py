"""Each side's own calls, run in its virtualenv, where this project may not be importable.

Drivers of the same work have the same functions. They time only the library's part, and leave out
the conversion of data to and from the form that the library likes best.
"""
