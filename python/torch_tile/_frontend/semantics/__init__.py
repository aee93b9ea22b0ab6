"""The parts of the language's meaning that the device tracer and ref-eager share."""
