"""Running plugins' hooks. It knows neither HTTP nor which plugins exist."""
