//! A credential broker and step-up authorization gateway for AI agents.

pub mod outbound;
pub mod sandbox;
pub mod scrub;
