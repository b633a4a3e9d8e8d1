"""The dashboard that `mlrunctl ui` serves: a NiceGUI app over the public API.

Users' text reaches a page only as an element's text or as data for a component. It never goes into
HTML, a `props` string or script source.
"""
