"""The public functions, one module or package each, with their results and figures."""
