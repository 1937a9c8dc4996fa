//! Wire types and a client for Keyleash.
