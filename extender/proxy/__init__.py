"""Forwarding calls to other people's extenders. It changes nothing in them, and never retries, caches or mirrors."""

from extender.proxy.extender import Extender
from extender.proxy.service import RESULT_STORE_KEY, Service
from extender.proxy.transport import ExtenderError
from extender.schedconfig.extenders import DEFAULT_EXTENDER_TIMEOUT, ExtenderConfig, TlsConfig
from extender.schedconfig.rewrite.entries import override_extenders_cfg_to_simulator

__all__ = [
    "DEFAULT_EXTENDER_TIMEOUT",
    "RESULT_STORE_KEY",
    "Extender",
    "ExtenderConfig",
    "ExtenderError",
    "Service",
    "TlsConfig",
    "override_extenders_cfg_to_simulator",
]
