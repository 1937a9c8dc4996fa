//! Keyleash's policy file and decisions, with no I/O.
