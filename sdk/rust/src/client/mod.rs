//! HTTP clients for the two listeners.

mod console;
mod gateway;
mod identity;
mod transport;

pub use console::ConsoleClient;
pub use gateway::GatewayClient;
pub use identity::{Identity, Proof};
pub(crate) use identity::{random_hex, read_text, required, variable};
pub(crate) use transport::{malformed, root_cause, segment};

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
    pub(crate) fn refused(code: Code, detail: &str) -> Self {
        Self::Refused(Box::new(Problem::new(code, detail)))
    }

    /// Set when Keyleash itself refused.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            Self::OAuth(failure) => Some(failure.code),
            Self::Unreachable { .. } | Self::Malformed(_) => None,
        }
    }
}
