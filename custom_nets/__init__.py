"""The code that the `dig_cs_vnet` and `mv_sir` bundles run."""

__version__ = "0.2.0"
