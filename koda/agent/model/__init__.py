"""One model request, with recovery and throughput measurement."""
