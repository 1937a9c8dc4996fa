//! Keyleash's console pages.
