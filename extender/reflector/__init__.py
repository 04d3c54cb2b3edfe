"""Writing results onto their pods as annotations. It works off the request path, and never fails a call."""

from extender.reflector.reflector import Reflector, Store

__all__ = ["Reflector", "Store"]
