//! HTTP clients for the two listeners.

mod console;
mod gateway;
mod transport;

pub use console::ConsoleClient;
pub use gateway::GatewayClient;

use crate::{Code, Problem, oauth};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Box<Problem>),
    #[error("{}", .0.error_description)]
    OAuth(oauth::Failure),
    #[error("cannot reach {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{0}")]
    Malformed(String),
}

impl Error {
    /// Set when Keyleash itself refused.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            Self::OAuth(failure) => Some(failure.code),
            Self::Unreachable { .. } | Self::Malformed(_) => None,
        }
    }
}
