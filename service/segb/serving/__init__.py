"""One worker's parts: the pipeline that answers bids, and what runs beside it. It knows no HTTP."""
