"""Finding what is wrong with a scheduler configuration, and with the calls that it led to. It calls nobody."""

from extender.analysis.doctor.examining import examine
from extender.analysis.doctor.findings import Finding, Report

__all__ = ["Finding", "Report", "examine"]
